"""Writes random kernels that also have small arrays, with views, aliasing and mutation."""

import numpy as np

from conformance.generator import SLOTS, Writer, spelled

VECTORS, MATRICES = ("a0", "a1", "a2"), ("m0", "m1")

HELPERS = """\
def bump(array, by):
    array[0] += by
    return array

def turned(array, flag):
    if flag:
        return array[::-1] * 2
    return array + 1
"""


class ArrayWriter(Writer):
    """All its arrays have the dtype `element`. A float's sums have no fixed order, so get none."""

    def __init__(self, random, groups):
        super().__init__(random, groups)
        self.element = random.choice([np.int64, np.int64, np.int32, np.uint8, np.float32])
        self.is_float = self.element is np.float32
        self.lines.append(HELPERS)

    def body(self):
        for name in VECTORS:
            self.emit(f"{name} = np.array([{', '.join(self.scalar(0) for _ in range(3))}])")
        self.emit("m0 = a0[:, None] * a1")
        self.emit("m1 = np.array([a2, a0, a1 + 1])")
        super().body()
        for slot, name in enumerate((*VECTORS, *MATRICES)):
            self.emit(f"for n, x in enumerate({name}.flatten()):")
            self.depth += 1
            bits = "np.int64(x.view(np.int32) if x == x and x else 0)" if self.is_float else "x"
            self.emit(f"integers[i, {slot}] += np.int64({bits}) * (2 * n + 1)")
            self.depth -= 1

    def statements(self, together):
        choices = super().statements(together)
        if self.result:
            return choices
        own = [self.rebind] * 3 + [self.mutate] * 3 + [self.alias, self.swap, self.extract]
        return choices + own * 3 + [self.branch, self.for_loop] * 4 * (self.depth < 4)

    def pick(self, *forms):
        """One of the forms. In it V, M and S stand for a new vector, matrix and scalar."""
        return self.expand(self.random.choice(forms), 1)

    def expand(self, form, depth):
        makers = {
            "V": lambda: self.vector(depth),
            "M": lambda: self.matrix(depth),
            "S": lambda: self.scalar(0),
            "A": lambda: self.random.choice(VECTORS),
            "B": lambda: self.random.choice(MATRICES),
            "K": lambda: self.random.choice(["0", "1", "-1", self.small(3)]),
            "C": self.condition,
            "O": lambda: self.random.choice("+-*" if self.is_float else "+-*^"),
        }
        return "".join(makers[letter]() if letter in makers else letter for letter in form)

    def scalar(self, depth):
        return self.of_type(self.element, depth)

    def vector(self, depth):
        forms = ["A", "A", "A[::-1]", "B[K]", "B[:, K]"]
        if depth:
            forms += [
                "(V O V)",
                "(V O S)",
                "-V",
                "np.where(V > V, V, S)",
                "V.copy()",
                "V[[2, 0, 0]]",
            ]
            forms += ["turned(V, C)", "bump(V, S)", "(V + 0 if C else V * 1)"]
            sums = ["(M @ V)", "(V @ M)", "M.sum(0, a0.dtype)", "M.max(1)", "V.cumsum(0, a0.dtype)"]
            forms += [] if self.is_float else sums
        return self.expand(self.random.choice(forms), depth - 1)

    def matrix(self, depth):
        forms = ["B", "B", "B.transpose()", "B[::-1]"]
        if depth:
            forms += ["(M O M)", "(M O V)", "(V[:, np.newaxis] O V)", "np.array([V, V, V])"]
            forms += [] if self.is_float else ["(M @ M)"]
        return self.expand(self.random.choice(forms), depth - 1)

    def rebind(self, _):
        self.emit(self.pick("A = V O V", "A = V.copy()", "B = M O V", "A, A = V * 1, V + 0"))

    def alias(self, _):
        forms = ["A = V", "B = M", "A = A if C else A", "A = (A, A, V)[K]"]
        forms += ["A = integers[i, :3]", "A = integers[i, 2:5]"] * (self.element is np.int64)
        self.emit(self.pick(*forms))

    def swap(self, _):
        self.emit(self.pick("a0, a1 = a1, a0", "a0, a1, a2 = a1, a2, a0", "m0, m1 = m1, m0"))

    def mutate(self, _):
        forms = ["A O= V", "A[K] = S", "A[:] = V", "A[1:] = V[:2]", "B O= V", "B[K] O= V"]
        forms += ["B[:] = M", "B[K, K] O= S", "bump(A, S)", "A[[1, 0]] = V[1:]"]
        forms += ["integers[i, :3] = A", "integers[i, 1:4] O= V"] * (self.element is np.int64)
        self.emit(self.pick(*forms))

    def extract(self, _):
        forms = ["V[K]", "M[K, K]"] + ["(V @ V)", "M.min()", "M.argmax()"] * (not self.is_float)
        self.store(SLOTS - 1, f"{spelled(self.element)}({self.pick(*forms)})", self.element)
