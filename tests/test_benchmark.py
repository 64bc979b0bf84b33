"""The benchmark gives each peer its best BLAS kernel, or no time."""

import pytest

from scripts.benchmarks import blas

AVX2 = {"avx", "avx2", "fma"}
AVX512 = AVX2 | {"avx512f", "avx512cd", "avx512bw", "avx512dq", "avx512vl"}


@pytest.mark.parametrize(
    ("flags", "kernel"),
    [(AVX512, "SkylakeX"), (AVX2 | {"avx512f"}, "Haswell"), ({"avx"}, "Sandybridge"), (set(), "")],
)
def test_the_kernel_follows_the_processor(monkeypatch, flags, kernel):
    variables = {"OPENBLAS_CORETYPE": "Prescott", "OPENBLAS_L2_SIZE": "512"}
    monkeypatch.setattr(blas.os, "environ", variables)
    monkeypatch.setattr(blas, "processor_flags", lambda: flags)
    blas.choose_kernel()
    monkeypatch.undo()
    assert variables == ({"OPENBLAS_CORETYPE": kernel} if kernel else {})


@pytest.mark.parametrize(
    ("flags", "good", "lesser"),
    [(AVX512, "Cooperlake", "Haswell"), (AVX2, "Zen", "Barcelona"), (set(), "neoversev1", "armv8")],
)
def test_a_lesser_kernel_is_refused(monkeypatch, capsys, flags, good, lesser):
    library = {"user_api": "blas", "internal_api": "openblas", "version": "0.3.15"}
    library |= {"filepath": f"/peer/{good}.so", "architecture": good}
    monkeypatch.setattr(blas, "processor_flags", lambda: flags)
    monkeypatch.setattr(blas, "threadpool_info", lambda: [library])
    blas.check_kernels()
    assert f"kernel {good}" in capsys.readouterr().err
    library["architecture"] = lesser
    with pytest.raises(SystemExit, match=lesser):
        blas.check_kernels()
