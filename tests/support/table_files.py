"""Writes one table in each format, with the standard library or the format's own."""

import bz2
import csv
import gzip
import io
import json
import lzma

import openpyxl
import pyarrow
import pyarrow.parquet
import zstandard

PACKERS = {".gz": gzip.compress, ".bz2": bz2.compress, ".xz": lzma.compress}
PACKERS[".zst"] = zstandard.compress


def delimited(rows, delimiter=",", **dialect):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter, **{"lineterminator": "\n"} | dialect).writerows(rows)
    return text.getvalue()


def workbook(**sheets):
    book, content = openpyxl.Workbook(), io.BytesIO()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(content)
    return content.getvalue()


def encoded(rows, suffix):
    header, *body = rows
    objects = [dict(zip(header, row, strict=True)) for row in body]
    if suffix == ".xlsx":
        return workbook(Data=rows)
    if suffix == ".parquet":
        content = io.BytesIO()
        pyarrow.parquet.write_table(pyarrow.Table.from_pylist(objects), content)
        return content.getvalue()
    if suffix == ".json":
        return json.dumps(objects, indent=1).encode()
    if suffix == ".jsonl":
        return "".join(json.dumps(each, ensure_ascii=False) + "\n" for each in objects).encode()
    return delimited(rows, "\t" if suffix == ".tsv" else ",").encode()


def save(path, content):
    """`content` is rows, text or bytes; the path's name gives format and compression."""
    pack = PACKERS.get(path.suffix)
    if isinstance(content, list):
        content = encoded(content, (path.with_suffix("") if pack else path).suffix)
    content = content.encode() if isinstance(content, str) else content
    path.write_bytes(pack(content) if pack else content)
    return path


def read_back(path):
    """The header and the rows."""
    if path.suffix == ".xlsx":
        return [list(row) for row in openpyxl.load_workbook(path).active.values]
    if path.suffix in (".csv", ".tsv"):
        with path.open(encoding="utf-8-sig", newline="") as file:
            return list(csv.reader(file, delimiter="," if path.suffix == ".csv" else "\t"))
    if path.suffix == ".parquet":
        objects = pyarrow.parquet.read_table(path).to_pylist()
    elif path.suffix == ".json":
        objects = json.loads(path.read_bytes())
    else:
        objects = [json.loads(line) for line in path.read_bytes().splitlines()]
    return [list(objects[0]), *(list(each.values()) for each in objects)]
