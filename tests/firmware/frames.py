#!/usr/bin/env python3
"""Lists the frames of a Cortex-M or RISC-V image that could jump a stack's guard.

    tests/firmware/frames.py IMAGE      (needs binutils for that processor)

Such a frame lowers the stack pointer too far without writing on the way, and reaches
below what `probe_stack` has checked on some path to it. Each line has the bytes that are not probed,
the frame's size, the function, and its caller on that path. Link with `--emit-relocs`, or a function that
is called both directly and through a pointer is taken for one that is only called directly.
"""

import re
import shutil
import subprocess
import sys
from collections import defaultdict
from dataclasses import dataclass, field

PROBE = "cokern::base::probe::probe_stack"
# What it checks whatever its argument, which the compiler may form in ways that are not followed here.
LEAST_PROBE = 384
CONDITION = "(eq|ne|cs|cc|mi|pl|vs|vc|hi|ls|ge|lt|gt|le)"
BRANCH = re.compile(rf"b{CONDITION}|cbn?z|b(eq|ne|lt|ge|gt|le)[uz]?")
CALLS = ("bl", "blx", "jal", "jalr")
JUMPS = ("b", "bx", "j", "jr", "tbb", "tbh")
SCRATCH = re.compile(r"r[0-3]|ip|lr|[at][0-7]|ra")

# The constants in registers, and under "probed", the bytes checked below the frame.
Known = dict[str, int]


@dataclass
class Instruction:
    address: int
    operation: str
    operands: list[str]
    # The address that it branches to, loads from or forms.
    target: int | None

    def leaves(self) -> bool:
        """Whether the next instruction does not follow."""
        return self.operation in (*JUMPS, "ret", "udf", "unimp") or self.sets_pc()

    def sets_pc(self) -> bool:
        return self.operation in ("pop", "ldmia", "ldr", "add", "mov") and (
            self.operands[0] == "pc" or self.operands[-1] == "pc}"
        )

    def uses_jump_table(self) -> bool:
        if self.operation in JUMPS:
            return self.target is None and self.operands != ["lr"]
        return self.sets_pc() and self.operation in ("add", "mov")


@dataclass
class Function:
    name: str
    code: list[Instruction] = field(default_factory=list)
    # A push writes as it goes, so it counts in `size` but not in `unwritten`.
    size: int = 0
    unwritten: int = 0


def output(*command: str) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def find_objdump(image: str) -> str:
    tools = ["arm-none-eabi", "arm-linux-gnueabihf"]
    if "RISC-V" in output("readelf", "--file-header", image):
        tools = ["riscv32-unknown-elf", "riscv64-unknown-elf", "riscv64-linux-gnu"]
    for tool in tools:
        if path := shutil.which(f"{tool}-objdump"):
            return path
    sys.exit(f"no objdump for this processor: install the binutils of {' or '.join(tools)}")


def disassemble(objdump: str, image: str) -> tuple[dict[int, Function], dict[int, int]]:
    """The functions, and the words of data among them, by address."""
    functions: dict[int, Function] = {}
    words: dict[int, int] = {}
    function = Function("")
    for line in output(objdump, "-d", "--demangle", "--no-show-raw-insn", image).splitlines():
        if label := re.fullmatch(r"([0-9a-f]+) <(?!\.L)(.*)>:", line):
            function = functions[int(label[1], 16)] = Function(label[2])
        elif parts := re.match(r" *([0-9a-f]+):\t(\S+)\s*([^@<\t]*?)(?: # |\s*[@<\t]|$)", line):
            address = int(parts[1], 16)
            if parts[2] == ".word":
                words[address] = int(parts[3], 16)
            elif not parts[2].startswith("."):
                target = re.search(r"\b([0-9a-f]+) <", line)
                operands = [operand.strip(" #") for operand in parts[3].split(",")]
                operation = parts[2].split(".")[0]
                function.code.append(
                    Instruction(address, operation, operands, int(target[1], 16) if target else None)
                )
    return functions, words


def find_pointers(image: str) -> set[int]:
    """The addresses that code or data holds, if the image was linked with `--emit-relocs`."""
    sections = output("readelf", "--relocs", "--wide", image).split("Relocation section")
    loaded = "".join(part for part in sections if re.match(r" '\.rela?\.(text|rodata|data)", part))
    kinds = "R_ARM_ABS32|R_ARM_THM_MOVW_ABS_NC|R_RISCV_32|R_RISCV_(?:PCREL_)?HI20"
    return {int(address, 16) & ~1 for address in re.findall(rf"(?:{kinds}) +([0-9a-f]+)", loaded)}


def could_jump(function: Function, attributes: str) -> bool:
    """Whether the frame is larger than the processor's guards allow for: see their constants."""
    if "Tag_RISCV" in attributes:
        return function.size > 192 or function.unwritten > 128
    return function.unwritten > (184 if "v6S-M" in attributes else 148)


def value(operand: str, known: Known) -> int | None:
    return int(operand, 0) if re.fullmatch(r"-?(\d+|0x[0-9a-f]+)", operand) else known.get(operand)


def execute(step: Instruction, known: Known, words: dict[int, int]) -> None:
    """Follows the ways in which the compiler forms a constant, and forgets any other result."""
    operation, (first, *rest) = step.operation, step.operands
    if operation in CALLS:
        for register in list(filter(SCRATCH.fullmatch, known)):
            del known[register]
        return
    if BRANCH.fullmatch(operation) or re.fullmatch("cmp|tst|str.*|s[whb]", operation):
        return
    left, right = (value(operand, known) for operand in [first, first, *rest][-2:])
    result = None
    if operation == "ldr":
        result = words.get(step.target or -1)
    elif operation in ("mov", "movs", "movw", "mv", "li"):
        result = right
    elif operation == "lui" and right is not None:
        result = right << 12
    elif left is not None and right is not None:
        if operation in ("add", "adds", "addi"):
            result = left + right
        elif operation in ("sub", "subs"):
            result = left - right
        elif operation in ("lsls", "sll", "slli"):
            result = left << (right & 31)
    if result is None:
        known.pop(first, None)
    else:
        known[first] = (result + 2**31) % 2**32 - 2**31


def measure(function: Function, words: dict[int, int]) -> None:
    for index, step in enumerate(function.code):
        operation, operands = step.operation, step.operands
        if operation in ("push", "vpush") or (operation, operands[0]) == ("stmdb", "sp!"):
            registers = [name.strip("{}") for name in operands if name != "sp!"]
            for name in registers:
                numbers = [int(number) for number in re.findall(r"\d+", name)] or [0]
                function.size += (numbers[-1] - numbers[0] + 1) * (8 if name[0] == "d" else 4)
        elif operands[-1].endswith("]!") and "[sp" in operands:
            function.size -= int(operands[-1][:-2])
        elif operation == "sw" and operands[1] == f"{function.unwritten - 4}(sp)" and index < 16:
            # RISC-V's prologue saves registers from the top of the frame down.
            function.unwritten -= 4
        elif operands[0] == "sp" and operation in ("add", "addi", "sub", "subw"):
            known: Known = {}
            for earlier in function.code[max(0, index - 4) : index]:
                execute(earlier, known, words)
            change = (value(operands[-1], known) or 0) * (1 if operation.startswith("sub") else -1)
            function.size += max(change, 0)
            function.unwritten += max(change, 0)


def probed_at(function: Function, probes: set[int], words: dict[int, int]) -> dict[int, int]:
    """For each instruction, the bytes that the function has probed on every path to it."""
    code = function.code
    if not any(step.target in probes for step in code):
        return {}
    index_of = {step.address: index for index, step in enumerate(code)}
    targets = {step.target for step in code}
    # A jump table may lead to whatever follows a jump. Padding does not count, as nothing leads there.
    cases = [
        index
        for index in range(1, len(code))
        if code[index - 1].leaves() and code[index].address not in targets and code[index].operation != "nop"
    ]
    states: dict[int, Known] = {}
    work: list[tuple[int, Known]] = [(0, {"probed": 0})]
    while work:
        index, arriving = work.pop()
        old = states.get(index, arriving)
        known = {name: number for name, number in old.items() if arriving.get(name) == number}
        known["probed"] = min(old["probed"], arriving["probed"])
        if index == len(code) or states.get(index) == known:
            continue
        states[index], known, step = known, dict(known), code[index]
        if step.target in probes:
            known["probed"] = max(known["probed"], known.get("r0", known.get("a0", 0)), LEAST_PROBE)
        execute(step, known, words)
        following = [] if step.leaves() else [index + 1]
        is_branch = step.operation in (*JUMPS, "bl") or BRANCH.fullmatch(step.operation)
        if is_branch and step.target in index_of and step.target != code[0].address:
            following.append(index_of[step.target])
        if step.uses_jump_table():
            following += cases
        work += [(successor, known) for successor in following]
    return {code[index].address: known["probed"] for index, known in states.items()}


def main(image: str) -> None:
    functions, words = disassemble(find_objdump(image), image)
    probes = {address for address, function in functions.items() if function.name == PROBE}
    pointers = find_pointers(image)
    attributes = output("readelf", "--arch-specific", image)
    # For each function: its callees, each with the bytes that it has probed, and has in use, at the call.
    calls: dict[int, list[tuple[int, int, int]]] = defaultdict(list)
    for address, function in functions.items():
        measure(function, words)
        probed = probed_at(function, probes, words)
        for step in function.code:
            # Recursion is not followed. smoltcp's goes one level deep, and not on its deepest path.
            if step.target is None or step.target == address or step.target not in functions:
                continue
            depth = function.size + probed.get(step.address, 0)
            if step.operation in CALLS:
                calls[address].append((step.target, depth, function.size))
            elif step.operation in JUMPS or BRANCH.fullmatch(step.operation):
                calls[address].append((step.target, depth if probed.get(step.address) else 0, 0))

    # For each function and caller, the least that has been probed below the stack pointer at entry.
    room: dict[int, dict[str, int]] = defaultdict(dict)
    called = {callee for sites in calls.values() for callee, _, _ in sites}
    indirect = [one for one in functions if one not in called or one in pointers]
    work = [(address, "a pointer", 0) for address in indirect]
    while work:
        address, caller, below = work.pop()
        function, least = functions[address], min(room[address].values(), default=sys.maxsize)
        room[address][caller] = min(below, room[address].get(caller, below))
        if below < least:
            for callee, depth, in_use in calls[address]:
                work.append((callee, function.name, max(below, depth) - in_use))

    lines = {
        (function.size - below, function.size, function.name, caller)
        for address, function in functions.items()
        for caller, below in room[address].items()
        if function.size > below and could_jump(function, attributes)
    }
    for line in sorted(lines, reverse=True):
        print(*line, sep="\t")


if __name__ == "__main__":
    main(sys.argv[1] if len(sys.argv) == 2 else sys.exit(__doc__))
