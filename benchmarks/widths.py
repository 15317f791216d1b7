"""Running as a processor with narrower vectors would: gpuvision, its peers and the C library alike.

Each library chooses its code as it loads, so the work is done in a new process.
"""

import multiprocessing
import os
import sys
from concurrent.futures import ProcessPoolExecutor
from unittest import mock

from llvmlite import binding as llvm

AVX2, AVX512, NATIVE = "AVX2", "AVX-512", "native"
NEWER_THAN_AVX2 = ("avx512", "avx10", "avxvnni", "avxifma", "avxneconvert", "amx", "evex", "gfni")
ONLY_AVX2 = {
    # OpenCV switches off only the names that it is given, and Intel's IPP inside it chooses for itself.
    "OPENCV_CPU_DISABLE": "AVX512F,AVX512-COMMON,AVX512-SKX,AVX512-CLX,AVX_VNNI",
    "OPENCV_IPP": "avx2",
    "NPY_DISABLE_CPU_FEATURES": "X86_V4 AVX512_ICL AVX512_SPR",
    "OPENBLAS_CORETYPE": "Haswell",
    "GLIBC_TUNABLES": "glibc.cpu.hwcaps=-AVX512F,-AVX512VL,-AVX512BW,-AVX512DQ,-AVX512CD",  # for memcpy
}


def available():
    """Narrowest first."""
    features = llvm.get_host_cpu_features()
    return [AVX2, AVX512] if features.get("avx512bw") else [AVX2] if features.get("avx2") else [NATIVE]


def call(width, function, *arguments):
    is_limited = width != available()[-1]
    start = _limit if is_limited else None
    with (
        mock.patch.dict(os.environ, ONLY_AVX2 if is_limited else {}),
        ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), start) as process,
    ):
        return process.submit(function, *arguments).result()


def limit_llvm():
    """Have gpuvision and Numba compile for this maker's last processor without AVX-512."""
    if "gpuvision" in sys.modules:
        raise RuntimeError("gpuvision has seen the real processor. Limit LLVM before importing it.")
    name = "znver3" if llvm.get_host_cpu_name().startswith("znver") else "skylake"
    features = llvm.get_host_cpu_features()
    features.update({feature: False for feature in features if feature.startswith(NEWER_THAN_AVX2)})
    llvm.get_host_cpu_name, llvm.get_host_cpu_features = lambda: name, lambda: features


def peers_with_avx512():
    """By their own accounts. They rename their switches now and then, and pass over a name they lack."""
    import cv2
    from numpy.lib.introspect import opt_func_info

    in_opencv = [name for name in cv2.getCPUFeaturesLine().split() if not name.endswith("?")]
    in_numpy = [loop["current"] for loops in opt_func_info().values() for loop in loops.values()]
    chosen = {"OpenCV": " ".join(in_opencv), "IPP": cv2.ipp.getIppVersion(), "NumPy": " ".join(in_numpy)}
    return [peer for peer, code in chosen.items() if "512" in code or "X86_V4" in code]


def _limit():
    limit_llvm()
    if unlimited := peers_with_avx512():
        raise RuntimeError(f"AVX-512 is still on in {', '.join(unlimited)}. Update ONLY_AVX2 in {__file__}.")
