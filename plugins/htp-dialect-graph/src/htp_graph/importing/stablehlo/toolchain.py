"""All that jaxlib does here: it parses and verifies a module, runs passes on it, and prints it."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Sequence
from typing import Any

import htp
from htp_graph.importing.loading import BYTECODE
from htp_graph.importing.stablehlo.places import Places
from htp_tile.hosting.interrupts import import_native

KEPT = "kept."  # in front of an operation's name, this hides it from jaxlib's passes
# Spellings that MHLO has since dropped. No replacement adds a line, so places hold.
_OLD_SPELLINGS = {
    r"(?m)^([ \t]*)(?:builtin\.)?func (?=(?:public |private )?@)": r"\1func.func ",
    r'"std\.(return|call)"': r'"func.\1"',
    r'\b(comparison_direction|fft_type) = "([A-Z]+)"': r"\1 = #mhlo<\1 \2>",
    r'\bcompare_type = "([A-Z]+)"': r"compare_type = #mhlo<comparison_type \1>",
    r'#mhlo<"(\w+ \w+)">': r"#mhlo<\1>",
    r'\bprecision_config = \["(\w+)", "(\w+)"\]': r"precision_config = [#mhlo<precision \1>, #mhlo<precision \2>]",
}


def _jaxlib(name: str) -> Any:
    try:
        return import_native(f"jaxlib.mlir.{name}")
    except ImportError as cause:
        message = f"reading StableHLO needs jaxlib ({cause})"
        raise htp.Error("import.no-jaxlib", message, hint="install it: `pip install --upgrade jaxlib`") from None


def _context() -> Any:
    ir, stablehlo, mhlo = _jaxlib("ir"), _jaxlib("dialects.stablehlo"), _jaxlib("dialects.mhlo")
    registry, context = ir.DialectRegistry(), ir.Context()
    _jaxlib("_mlir_libs._jax_mlir_ext").register_dialects(registry)
    context.enable_multithreading(False)
    context.append_dialect_registry(registry)
    for register in (stablehlo, _jaxlib("dialects.chlo"), _jaxlib("dialects.sdy")):
        register.register_dialect(context)
    mhlo.register_mhlo_dialect(context)
    stablehlo.register_stablehlo_passes()
    context.allow_unregistered_dialects = True
    return context


def _parsed(data: bytes, path: str) -> Any:
    ir = _jaxlib("ir")
    if data.startswith(BYTECODE):
        if b"\0vhlo\0" in data:
            return _jaxlib("dialects.stablehlo").deserialize_portable_artifact(ir.Context.current, data)
        return ir.Module.parse(data)
    if b"\0" in data:
        hint = "save the module itself; of a `jax.export.Exported`, that is `mlir_module_serialized`"
        raise htp.Error("import.bad-module", f"{path} is neither MLIR text nor MLIR bytecode", hint=hint)
    text = data.decode(errors="replace")
    for old, new in _OLD_SPELLINGS.items() if "mhlo." in text else ():
        text = re.sub(old, new, text)
    module = ir.Module.parse(text)
    return _run("vhlo-to-version{target=current},vhlo-legalize-to-stablehlo", module) if "vhlo.func" in text else module


def _run(step: str | Callable[[Any], Any], module: Any) -> Any:
    if isinstance(step, str):
        _jaxlib("passmanager").PassManager.parse(f"builtin.module({step})").run(module.operation)
    else:
        step(module)
    module.operation.verify()
    return module


def _expand_chlo(module: Any, kept: Collection[str]) -> None:
    """Writes special functions as arithmetic, except those that there is a better way to compute."""
    ir, found = _jaxlib("ir"), list[Any]()

    def note(op: Any) -> Any:
        found.extend([op] if op.name.startswith("chlo.") else [])
        return ir.WalkResult.ADVANCE

    module.operation.walk(note)
    hidden = [op for op in found if op.name in kept]
    for op in hidden:
        attrs, types = {name: op.attributes[name] for name in op.attributes}, [each.type for each in op.results]
        made = ir.Operation.create(
            KEPT + op.name, types, list(op.operands), attrs, None, len(op.regions), op.location, ir.InsertionPoint(op)
        )
        for old, new in zip(op.regions, made.regions, strict=True):
            old.blocks[0].append_to(new)
        for old, new in zip(op.results, made.results, strict=True):
            old.replace_all_uses_with(new)
        op.erase()
    if len(hidden) < len(found):
        _run("func.func(chlo-legalize-to-stablehlo)", module)


def texts(data: bytes, places: Places, passes: Sequence[Any], kept: Collection[str]) -> tuple[bytes, str]:
    """The module as text for people, and in generic form after the passes."""
    ir, said, doing = _jaxlib("ir"), list[tuple[str, str]](), f"cannot read {places.path}"

    def hear(diagnostic: Any) -> bool:
        said.append((str(diagnostic.location), str(diagnostic.message)))
        return True

    with _context() as context, ir.Location.unknown(), context.attach_diagnostic_handler(hear):
        code, hint = "import.bad-module", "mend the module, or upgrade jaxlib if a newer tool wrote it"
        try:
            module = _parsed(data, places.path)
            readable = str(module).encode() if data.startswith(BYTECODE) else data
            for step in passes:
                doing = f"the pass `{getattr(step, '__name__', step)}` failed on {places.path}"
                code, hint = "import.pass-failed", "mend the pass; it must leave a module that verifies"
                _run(step, module)
            doing, code, hint = "cannot expand CHLO", "import.unsupported", "declare the operation with `graph.op`"
            _expand_chlo(module, kept)
        except htp.Error:
            raise
        except Exception as cause:
            told = [(str(each.location), str(each.message)) for each in getattr(cause, "error_diagnostics", ())]
            location, why = (*told, *said, ("", str(cause) or type(cause).__name__))[0]
            if "!quant." in why:  # jaxlib lacks that dialect, so its verifier blames the operation
                code, why, hint = "import.unsupported", "it has quantised types", "export the model with floats"
            raise htp.Error(code, f"{doing}: {why[:400]}", where=places.of(location), hint=hint) from cause
        printed = module.operation.get_asm(print_generic_op_form=True, enable_debug_info=True, use_local_scope=True)
        if "dense_resource<" in printed:  # a local scope leaves the resources out
            printed += "".join(str(module).partition("\n{-#")[1:])
        return readable, printed
