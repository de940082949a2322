"""Decode the PNG (8-bit grey, unfiltered) and match each glyph against a 5x7 font."""

import re
import struct
import zlib
from pathlib import Path

FONT = {
    "3": "11110 00001 00001 01110 00001 00001 11110",
    "4": "00010 00110 01010 10010 11111 00010 00010",
    "7": "11111 00001 00010 00100 01000 01000 01000",
    "9": "01110 10001 10001 01111 00001 00001 01110",
    "A": "01110 10001 10001 11111 10001 10001 10001",
    "C": "01110 10001 10000 10000 10000 10001 01110",
    "E": "11111 10000 10000 11110 10000 10000 11111",
    "F": "11111 10000 10000 11110 10000 10000 10000",
    "K": "10001 10010 10100 11000 10100 10010 10001",
    "L": "10000 10000 10000 10000 10000 10000 11111",
    "P": "11110 10001 10001 11110 10000 10000 10000",
    "R": "11110 10001 10001 11110 10100 10010 10001",
    "T": "11111 00100 00100 00100 00100 00100 00100",
    "X": "10001 10001 01010 00100 01010 10001 10001",
}

png = Path("/app/label.png").read_bytes()
width, height = struct.unpack_from(">II", png, 16)
pixels = zlib.decompressobj().decompress(png[png.index(b"IDAT") + 4 :])
rows = [pixels[y * (width + 1) + 1 : (y + 1) * (width + 1)] for y in range(height)]
rows = ["".join("1" if value < 128 else "0" for value in row) for row in rows if min(row) < 128]
scale = len(rows) // 7

inked_columns = "".join(max(column) for column in zip(*rows, strict=True))
characters = {shape: char for char, shape in FONT.items()}
code = "".join(
    characters[" ".join(row[glyph.start() : glyph.end() : scale] for row in rows[::scale])]
    for glyph in re.finditer("1+", inked_columns)
)
Path("/app/code.txt").write_text(code + "\n")
