"""Reads machine code and its metadata, through the code object manager that hipRTC itself uses."""

import ctypes
import io
import os
from pathlib import Path

import msgpack
from elftools.elf.elffile import ELFFile

_WORD, _POINTER = ctypes.c_uint64, ctypes.c_void_p


class Disassembler:
    """For code that lies in this process's memory."""

    def __init__(self, target):
        self._library = ctypes.CDLL(str(Path(os.environ["ROCM_PATH"], "lib", "libamd_comgr.so")))
        self._callbacks = (
            ctypes.CFUNCTYPE(_WORD, _WORD, _POINTER, _WORD, _POINTER)(
                lambda at, to, size, _: ctypes.memmove(to, at, size) and size
            ),
            ctypes.CFUNCTYPE(None, ctypes.c_char_p, _POINTER)(
                lambda text, _: setattr(self, "_text", text.decode().strip())
            ),
            ctypes.CFUNCTYPE(None, _WORD, _POINTER)(lambda *_: None),
        )
        self._handle, name = _WORD(), f"amdgcn-amd-amdhsa--{target}".encode()
        assert not self._library.amd_comgr_create_disassembly_info(
            name, *self._callbacks, ctypes.byref(self._handle)
        )

    def __call__(self, address):
        """An instruction's text and size."""
        size = _WORD()
        if self._library.amd_comgr_disassemble_instruction(
            self._handle, _WORD(address), None, ctypes.byref(size)
        ):
            return f"invalid {ctypes.string_at(address, 4).hex()}", 4
        return self._text, size.value


class CodeObject:
    """`kernels` holds each kernel's metadata, and `functions` each function's instructions, by name."""

    def __init__(self, binary, target):
        elf, disassemble = ELFFile(io.BytesIO(binary)), Disassembler(target)
        note = next(
            note for note in elf.get_section_by_name(".note").iter_notes() if note["n_name"] == "AMDGPU"
        )
        self.kernels = {
            kernel[".name"]: kernel for kernel in msgpack.unpackb(note["n_descdata"])["amdhsa.kernels"]
        }
        section = elf.get_section_by_name(".text")
        code = ctypes.create_string_buffer(section.data() + bytes(32))
        self.functions = {}
        for symbol in elf.get_section_by_name(".symtab").iter_symbols():
            if symbol["st_info"]["type"] == "STT_FUNC":
                lines = self.functions[symbol.name] = []
                at = start = ctypes.addressof(code) + symbol["st_value"] - section["sh_addr"]
                while at < start + symbol["st_size"]:
                    text, size = disassemble(at)
                    lines.append(text)
                    at += size
