"""Has XLA compile quickly instead of well, since tiny models spend their time compiling."""

import functools
import os

import jax
from jax._src import compiler  # JAX has no public way to set options for every program

_OPTIONS = {"xla_cpu_use_fusion_emitters": False, "xla_cpu_parallel_codegen_split_count": 1}


@functools.cache
def _known_options():
    """XLA's options come and go, and it aborts a process whose XLA_FLAGS has an unknown one."""
    program, known = jax.jit(lambda: 0).lower(), {}
    for name, value in _OPTIONS.items():
        try:
            program.compile({name: value})
            known[name] = value
        except jax.errors.JaxRuntimeError:
            continue
    return known


def use_quick_compiler(patch):
    """It lasts until `patch` is undone, and applies to subprocesses too."""
    options, usual = _known_options(), compiler.get_compile_options

    def quick(*arguments, env_options_overrides=None, **keywords):
        overrides = options | (env_options_overrides or {})
        return usual(*arguments, env_options_overrides=overrides, **keywords)

    patch.setattr(compiler, "get_compile_options", quick)
    flags = [f"--{name}={str(value).lower()}" for name, value in options.items()]
    patch.setenv("XLA_FLAGS", " ".join([os.environ.get("XLA_FLAGS", ""), *flags]).strip())
    patch.setenv("JAX_DISABLE_MOST_OPTIMIZATIONS", "True")
