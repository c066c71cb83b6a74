"""Numba's compiler, less the work that kernels do not need. This is most of a first start's wait.

Numba optimises each function and turns it into machine code, and then does both again inside each
caller. A helper is only ever linked into a kernel, so here it stays as it was lowered.
"""

from functools import cache
from typing import Any, ClassVar

from numba import types
from numba.core import ir
from numba.core import typed_passes as typed
from numba.core import untyped_passes as untyped
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import CompilerBase
from numba.core.compiler_machinery import FunctionPass, PassManager, register_pass
from numba.cpython import builtins
from numba.extending import intrinsic

from rtclock.primitives.lowering import ShortLower

# Every pass spells out its arguments' types, and an engine's record has hundreds of fields.
types.Record.__repr__ = cache(types.Record.__repr__)


def _direct(vararg: Any) -> Any:
    @intrinsic
    def call(typing: Any, *values: Any) -> Any:
        packed = types.StarArgTuple.from_types([types.unliteral(each) for each in values])
        if all(isinstance(each, types.Number | types.Boolean) for each in packed):
            signature, generate = vararg._defn(typing, packed)
            return signature.return_type(packed), generate
        return None

    return call


_DIRECT: dict[Any, Any] = {min: _direct(builtins.min_vararg), max: _direct(builtins.max_vararg)}


@register_pass(mutates_CFG=False, analysis_only=False)
class _DirectBuiltins(FunctionPass):
    """Numba compiles a whole function for each set of types that `min` or `max` is called with."""

    _name = "direct_builtins"

    def __init__(self) -> None:
        super().__init__()

    def run_pass(self, state: Any) -> bool:
        for block in state.func_ir.blocks.values():
            for each in block.find_insts(ir.Assign):
                if isinstance(each.value, ir.Global) and each.value.name in ("min", "max"):
                    each.value.value = _DIRECT.get(each.value.value, each.value.value)
        return True


class _RememberedTyping:
    """Inference asks again and again what `a + b` gives, and Numba tries every rule each time."""

    _answers: ClassVar[dict[Any, Any]] = {}

    def __init__(self, context: Any) -> None:
        self._context = context

    def __getattr__(self, name: str) -> Any:
        return getattr(self._context, name)

    def resolve_function_type(self, function: Any, args: Any, keywords: Any) -> Any:
        is_operator = getattr(getattr(function, "typing_key", function), "__module__", "") in (
            "_operator",
            "math",
        )
        if keywords or not is_operator:
            return self._context.resolve_function_type(function, args, keywords)
        if (key := (function, *args)) not in self._answers:
            self._answers[key] = self._context.resolve_function_type(function, args, keywords)
        return self._answers[key]


@register_pass(mutates_CFG=True, analysis_only=False)
class _InferTypes(typed.NopythonTypeInference):
    _name = "infer_types"

    def run_pass(self, state: Any) -> bool:
        context, state.typingctx = state.typingctx, _RememberedTyping(state.typingctx)
        try:
            return super().run_pass(state)
        finally:
            state.typingctx = context


# Without those for reference counts,
# closures, `with`, literal tuples, array expressions and diagnostics.
_PASSES = (
    untyped.TranslateByteCode,
    untyped.FixupArgs,
    untyped.IRProcessing,
    untyped.GenericRewrites,
    untyped.DeadBranchPrune,
    untyped.ReconstructSSA,
    _DirectBuiltins,
    _InferTypes,
    typed.PreLowerStripPhis,
    typed.InlineOverloads,
)


class _KernelLibrary(JITCodeLibrary):
    """Optimised once. Numba's earlier rounds are for reference counts, and kernels have none."""

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout

    def _optimize_final_module(self) -> None:
        passes, builder = self._codegen._module_pass_manager()
        passes.run(self._final_module, builder)


class _HelperLibrary(_KernelLibrary):
    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalize_dynamic_globals()
        self._finalized = True


@register_pass(mutates_CFG=True, analysis_only=False)
class _LowerKernel(typed.NativeLowering):
    _name, lowering_class = "lower_kernel", ShortLower


@register_pass(mutates_CFG=True, analysis_only=False)
class _LowerHelper(_LowerKernel):
    _name = "lower_helper"

    def run_pass(self, state: Any) -> bool:
        state.flags.no_compile = True
        super().run_pass(state)
        # Numba finds a callee by its built-in function, so it gets one that nothing else has.
        state["cr"] = lowered = state["cr"]._replace(cfunc=[].pop)
        state.targetctx.insert_user_function(lowered.cfunc, lowered.fndesc, [state.library])
        return True


class KernelCompiler(CompilerBase):
    lowering: Any = _LowerKernel
    library: Any = _KernelLibrary

    def define_pipelines(self) -> list[Any]:
        state = self.state
        state.library = self.library(state.targetctx.codegen(), state.func_id.func_qualname)
        state.library.enable_object_caching()
        manager = PassManager("kernel")
        for each in (*_PASSES, self.lowering, typed.NoPythonBackend):
            manager.add_pass(each)
        manager.finalize()
        return [manager]


class HelperCompiler(KernelCompiler):
    lowering, library = _LowerHelper, _HelperLibrary
