from lanewise.cli import main

main(prog_name="lanewise")
