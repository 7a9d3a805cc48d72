"""What the targets' emitters share: the text writer, the pure operations and the SIMT emitter."""
