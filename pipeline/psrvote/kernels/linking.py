"""How kernels that call each other are compiled. Like `internals.py`, it goes beyond numba's public interface.

By itself, numba optimises a function and makes its machine code, and then does both again inside every function
that leads to it. Here only a kernel that Python calls goes through LLVM, once, with all its parts. It keeps them to
itself, so that it rounds alike whichever other kernels a process has compiled or loaded.
"""

from collections.abc import Callable
from functools import cached_property
from typing import Any

from llvmlite.binding import Linkage
from numba import types
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.core.registry import CPUDispatcher


class _PartCode(JITCodeLibrary):
    """Code that is only ever linked into other code."""

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


class _WholeCode(JITCodeLibrary):
    def _optimize_final_module(self) -> None:
        for function in self._final_module.functions:
            if function.linkage == Linkage.linkonce_odr and not function.name.lower().startswith("nrt_"):
                function.linkage = Linkage.internal
        super()._optimize_final_module()


class _WholeCompiler(Compiler):
    code: type[JITCodeLibrary] = _WholeCode

    def compile_extra(self, function: Any) -> Any:
        self.state.library = self.code(self.state.targetctx.codegen(), function.__qualname__)
        self.state.library.enable_object_caching()
        return super().compile_extra(function)


class _PartCompiler(_WholeCompiler):
    code = _PartCode

    def compile_extra(self, function: Any) -> Any:
        self.state.flags.no_compile = self.state.flags.no_cpython_wrapper = True
        return super().compile_extra(function)


class _Part(CPUDispatcher):
    """A kernel as other kernels see it."""

    def get_call_template(self, args: Any, kws: Any) -> Any:
        # Otherwise it would be compiled anew for each constant that it is given.
        plain = {name: types.unliteral(kind) for name, kind in kws.items()}
        return super().get_call_template(tuple(map(types.unliteral, args)), plain)

    def add_overload(self, compiled: Any) -> None:
        compiled = compiled._replace(entry_point=object())
        self.targetctx.insert_user_function(compiled.entry_point, compiled.fndesc, [compiled.library])
        self.overloads[tuple(compiled.signature.args)] = compiled


class Kernel(CPUDispatcher):
    """A compiled function that both Python and other kernels can call."""

    def __init__(self, function: Callable[..., Any], **options: Any) -> None:
        options |= {"nopython": True, "no_cfunc_wrapper": True}
        super().__init__(function, targetoptions=options, pipeline_class=_WholeCompiler)
        self.typingctx._remove_global(self)

    @cached_property
    def _part(self) -> _Part:
        return _Part(self.py_func, targetoptions=self.targetoptions, pipeline_class=_PartCompiler)

    @property
    def _numba_type_(self) -> Any:
        return self._part._type
