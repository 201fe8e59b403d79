"""Sets of chunk numbers that stay cheap to combine and to send, for a stream of any length."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass


@dataclass(frozen=True)
class ChunkSet:
    """An immutable set of chunk numbers, kept as the bits of one integer."""

    bits: int = 0

    @classmethod
    def of(cls, indices: Iterable[int]) -> "ChunkSet":
        packed = bytearray()
        for index in indices:
            packed += bytes(max(0, index // 8 + 1 - len(packed)))
            packed[index // 8] |= 1 << index % 8
        return cls(int.from_bytes(packed, "little"))

    @classmethod
    def below(cls, stop: int) -> "ChunkSet":
        return cls((1 << stop) - 1)

    @classmethod
    def from_ranges(cls, ranges: Iterable[tuple[int, int]]) -> "ChunkSet":
        bits = 0
        for start, stop in ranges:
            bits |= ((1 << (stop - start)) - 1) << start
        return cls(bits)

    def ranges(self) -> list[tuple[int, int]]:
        """List the (start, stop) of every run of consecutive numbers."""
        edges = list(ChunkSet(self.bits ^ (self.bits << 1)))
        return list(zip(edges[::2], edges[1::2], strict=True))

    @property
    def first(self) -> int:
        return (self.bits & -self.bits).bit_length() - 1

    @property
    def stop(self) -> int:
        """One more than the highest number, or 0."""
        return self.bits.bit_length()

    def plus(self, index: int) -> "ChunkSet":
        return ChunkSet(self.bits | 1 << index)

    def minus(self, index: int) -> "ChunkSet":
        return ChunkSet(self.bits & ~(1 << index))

    def __or__(self, other: "ChunkSet") -> "ChunkSet":
        return ChunkSet(self.bits | other.bits)

    def __and__(self, other: "ChunkSet") -> "ChunkSet":
        return ChunkSet(self.bits & other.bits)

    def __sub__(self, other: "ChunkSet") -> "ChunkSet":
        return ChunkSet(self.bits & ~other.bits)

    def __contains__(self, index: int) -> bool:
        return bool(self.bits >> index & 1)

    def __bool__(self) -> bool:
        return bool(self.bits)

    def __len__(self) -> int:
        return self.bits.bit_count()

    def __iter__(self) -> Iterator[int]:
        digits = f"{self.bits:b}"[::-1]
        index = -1
        while (index := digits.find("1", index + 1)) >= 0:
            yield index

    def __str__(self) -> str:
        """Write the set {0, 1, 2, 5} as `0-2, 5`."""
        return ", ".join(
            f"{start}-{stop - 1}" if stop - start > 1 else str(start)
            for start, stop in self.ranges()
        )
