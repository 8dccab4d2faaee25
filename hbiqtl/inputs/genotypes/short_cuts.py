"""The two commonest forms of a VCF line's samples, decoded without branches.

At 431 people, a region of GT is read 8 times as fast as through cyvcf2, and one of GT:DS:GP 6 times
(`scripts.benchmarks.genotypes`). A line that strays from its form in any cell is left to cyvcf2.
"""

# NumPy scalars set the widths that numba compiles; mypy does not count them as int or float.
# mypy: disable-error-code="assignment, return-value"

import numpy as np

from hbiqtl.accelerate import kernel
from hbiqtl.inputs.genotypes.calls import BARE_DOSAGE

_TAB, _LINE_FEED, _RETURN = 9, 10, 13
_DOT, _SLASH, _ZERO, _COLON, _BAR = b"./0:|"
_GT, _DS = int.from_bytes(b"GT"), int.from_bytes(b"DS")
_EACH_BYTE = 0x0101010101010101
_ZEROS = _ZERO * _EACH_BYTE
_PHASED, _UNPHASED = (int.from_bytes(cell, "little") for cell in (b"\t0|0:", b"\t0/0:"))
WORD_BYTES = 8
# ALTs that one digit can name.
_MAX_ALTS = 9


@kernel
def decode(
    data: np.ndarray,
    offsets: np.ndarray,
    use_ds: bool,
    alleles: tuple[np.ndarray, np.ndarray, np.ndarray],
    n_samples: int,
    columns: np.ndarray,
    left: np.ndarray,
    values: np.ndarray,
    ploidy: np.ndarray,
) -> None:
    """Fill the rows that are `left` and have one of the forms, and unmark them.

    data: lines end to end from their `offsets`, and a word more. alleles: each row's line, its
    ALT's number and the line's count of ALTs. columns: the chosen samples' places in the file.
    """
    in_file_order = np.empty(n_samples, np.float32)
    for row in range(len(left)):
        if not left[row]:
            continue
        record, allele, n_alts = alleles[0][row], alleles[1][row], alleles[2][row]
        end = offsets[record + 1]
        while data[end - 1] == _LINE_FEED or data[end - 1] == _RETURN:
            end -= 1
        start, n_fields, gt_field, ds_field = _format(data, offsets[record], end)
        line, size, done = data[start:], end - start, False
        if n_fields == 1 and gt_field == 0 and size == 4 * n_samples and n_alts <= _MAX_ALTS:
            done = fixed_width_calls(line[:size].view(np.uint32), allele, n_alts, in_file_order)
        elif use_ds and ds_field >= 0 and gt_field <= 0 and n_alts == 1:
            done = plain_dosages(line, size, n_fields, ds_field, gt_field == 0, in_file_order)
        if done:
            left[row], out = False, values[row]
            for slot in range(len(columns)):
                out[slot] = in_file_order[columns[slot]]
            if gt_field < 0:
                ploidy[row] = BARE_DOSAGE


@kernel
def _format(data: np.ndarray, start: int, end: int) -> tuple[int, int, int, int]:
    """Where a line's FORMAT ends, how many fields it has, and the places of GT and DS or -1."""
    tabs, n_fields, gt_field, ds_field, key = 0, 0, -1, -1, 0
    for at in range(start, end):
        byte = data[at]
        if tabs < 8:
            tabs += byte == _TAB
        elif byte != _TAB and byte != _COLON:
            key = min(key << 8, 1 << 24) | byte
        else:
            gt_field = n_fields if key == _GT else gt_field
            ds_field = n_fields if key == _DS else ds_field
            n_fields, key = n_fields + 1, 0
            if byte == _TAB:
                return at, n_fields, gt_field, ds_field
    return end, 0, -1, -1


@kernel
def fixed_width_calls(words: np.ndarray, allele: int, n_alts: int, out: np.ndarray) -> bool:
    """Decode cells such as `<tab>0|1`, four bytes each, and say whether all had that form."""
    wanted, highest = np.uint8(_ZERO + allele), np.uint8(_ZERO + n_alts)
    faults = np.int32(0)
    for sample in range(len(words)):
        word = words[sample]
        first, middle, second = np.uint8(word >> 8), np.uint8(word >> 16), np.uint8(word >> 24)
        called_first = (first >= np.uint8(_ZERO)) & (first <= highest)
        called_second = (second >= np.uint8(_ZERO)) & (second <= highest)
        well_formed = (
            (np.uint8(word) == np.uint8(_TAB))
            & (called_first | (first == np.uint8(_DOT)))
            & (called_second | (second == np.uint8(_DOT)))
            & ((middle == np.uint8(_SLASH)) | (middle == np.uint8(_BAR)))
        )
        faults = np.int32(faults + (not well_formed))
        copies = np.float32(first == wanted) + np.float32(second == wanted)
        out[sample] = copies if called_first & called_second else np.float32(np.nan)
    return faults == 0


@kernel
def _word(line: np.ndarray, at: np.uint64) -> int:
    """Eight bytes, the first lowest. The compiler makes this one load."""
    word = 0
    for place in range(WORD_BYTES):
        word |= np.int64(line[at + np.uint64(place)]) << 8 * place
    return word


@kernel
def _millionths(word: int, length: int) -> tuple[int, bool]:
    """A number such as `1` or `0.973` from the first bytes of a word, and whether it is one."""
    used = ~(-256 << 8 * ((length - 1) & 7))
    digits = (word ^ _ZEROS ^ (_DOT ^ _ZERO) << 8) & used
    too_big = (digits | (digits + 6 * _EACH_BYTE)) & ~(0x0F * _EACH_BYTE)
    is_plain = (length >= 1) & (length <= WORD_BYTES) & ((too_big | digits & 0xFF00) == 0)
    # Move the units into the dot's place; then join the digits in twos, fours and eights.
    digits = (digits & ~0xFFFF) | (digits & 0xFF) << 8
    digits = (digits * 10 + (digits >> 8)) & 0x00FF00FF00FF00FF
    digits = (digits * 100 + (digits >> 16)) & 0x0000FFFF0000FFFF
    return (digits * 10000 + (digits >> 32)) & 0xFFFFFFFF, is_plain


@kernel
def plain_dosages(
    line: np.ndarray, size: int, n_fields: int, ds_field: int, has_gt: bool, out: np.ndarray
) -> bool:
    """Decode cells such as `<tab>0|1:0.973:0.03,0.97,0`: diploid, with one ALT and every field.

    line: `size` bytes of cells, and a word more. has_gt: whether GT is the first field.
    """
    marks = np.empty(size + 1, np.uint32)
    count, tabs = np.uint64(0), 0
    for at in range(size):
        marks[count] = at
        count += np.uint64((line[at] == _TAB) | (line[at] == _COLON))
    for at in range(size):
        tabs += line[at] <= _RETURN
    if np.int64(count) != n_fields * len(out) or tabs != len(out):
        return False
    marks[count], one, faults = size, np.uint64(1), 0
    for sample in range(len(out)):
        first = np.uint64(sample * n_fields)
        cell, mark = _word(line, np.uint64(marks[first])), first + np.uint64(ds_field)
        start = np.uint64(marks[mark]) + one
        value, is_plain = _millionths(_word(line, start), np.int64(marks[mark + one] - start))
        call = cell & 0xFFFEFFFEFF
        is_call = (call == _PHASED) | (call == _UNPHASED)
        faults += not (is_plain & (is_call if has_gt else cell & 0xFF == _TAB))
        out[sample] = value / 1e6
    return faults == 0
