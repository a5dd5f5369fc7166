"""How kernels that call each other are compiled. Like `internals.py`, it goes beyond numba's public interface.

By itself, numba optimises a function and makes its machine code, and then does both again inside every function
that leads to it. Here only a kernel that Python calls goes through LLVM, once, with all its parts. It keeps them to
itself, so that it rounds alike whichever other kernels a process has compiled or loaded.
"""

from collections.abc import Callable
from functools import cached_property
from typing import Any

from llvmlite import ir
from llvmlite.binding import Linkage, parse_assembly
from numba import types
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.core.registry import CPUDispatcher

_CACHE_LINE = 64

# numba counts an array's references with atomic instructions, which took a sixth of a candidate's time.
# A kernel starts no threads, and each call has counts of its own for the arrays that Python gives it.
_PLAIN_COUNTING = """
declare void @NRT_MemInfo_call_dtor(ptr)

define void @NRT_incref(ptr %counter) noinline {
    %unowned = icmp eq ptr %counter, null
    br i1 %unowned, label %done, label %count
count:
    %before = load i64, ptr %counter
    %after = add i64 %before, 1
    store i64 %after, ptr %counter
    br label %done
done:
    ret void
}

define void @NRT_decref(ptr %counter) noinline {
    %unowned = icmp eq ptr %counter, null
    br i1 %unowned, label %done, label %count
count:
    %before = load i64, ptr %counter
    %after = sub i64 %before, 1
    store i64 %after, ptr %counter
    %unused = icmp eq i64 %after, 0
    br i1 %unused, label %free, label %done
free:
    call void @NRT_MemInfo_call_dtor(ptr %counter)
    br label %done
done:
    ret void
}
"""


class _Code(JITCodeLibrary):
    def add_ir_module(self, module: ir.Module) -> None:
        for value in module.global_values:
            if value.name.startswith(".const.array.data"):  # A table, which is read a vector at a time.
                value.align = _CACHE_LINE
        super().add_ir_module(module)


class _PartCode(_Code):
    """Code that is only ever linked into other code."""

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


class _WholeCode(_Code):
    def _optimize_final_module(self) -> None:
        module, counting = self._final_module, parse_assembly(_PLAIN_COUNTING)
        counting.triple, counting.data_layout = module.triple, module.data_layout
        module.link_in(counting)
        for function in module.functions:
            if function.linkage == Linkage.linkonce_odr and not function.name.lower().startswith("nrt_"):
                function.linkage = Linkage.internal
        super()._optimize_final_module()
        for name in "NRT_incref", "NRT_decref":  # Only now, since numba's optimiser must find them as they were.
            module.get_function(name).linkage = Linkage.internal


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
    def _as_part(self) -> Any:
        return _Part(self.py_func, targetoptions=self.targetoptions, pipeline_class=_PartCompiler)

    @property
    def _numba_type_(self) -> Any:
        return self._as_part._type
