"""Models from users' headers."""

import numpy as np
import pytest
import reference
from support import DT, ROOT, logger, read, read_stock

import gpulog

equal = np.testing.assert_array_equal
pytestmark = pytest.mark.slow
IZHIKEVICH = ROOT / "examples/izhikevich.h"
LEAKY = """// Its resistance is in M\N{MICRO SIGN}, or would be. MODEL(Other) is only a comment.
#pragma once
MODEL(Leaky) {
    INPUT("nA", between(0, 5));
    PARAMETER(tau, "s", uniform(0.01, 0.02), above(0));
    STATE(x, "\N{MICRO SIGN}V", uniform(-1, 0));
    INLINE real advance(const real& I) {
        x = I + (x - I) * exp(-substep / tau);
        return 0;
    }
};"""


def load(tmp_path, text, encoding="utf-8"):
    (tmp_path / "my model.h").write_bytes(text.encode(encoding))
    return gpulog.load_model(tmp_path / "my model.h")


@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_izhikevichs_neurons_match_scipy(backend, path, dtype):
    kinds = {"a": [0.02, 0.02, 0.1], "c": [-65, -50, -65], "d": [8, 2, 2]}
    cells = gpulog.load_model(IZHIKEVICH)(3, DT, device=backend.device, dtype=dtype, **kinds)
    with logger(path) as log:
        cells.record(log, "a", ["V", "spikes"])
        cells.run(1500, 10)
    with gpulog.open(path) as recording:
        assert recording["a/model_source"][()] == IZHIKEVICH.read_text()
        for train, *own in zip(
            recording["a/spikes"].trains().values(), *kinds.values(), strict=True
        ):
            exact = reference.izhikevich_spikes(*own, current=10, seconds=0.15)
            assert len(train) == len(exact) > 3
            # Each reset waits for the end of its substep of 10 us, and so delays all that follow.
            assert (
                np.abs(train - DT / 2 - exact) < DT / 2 + 3e-5 * np.arange(1, len(exact) + 1)
            ).all()


def test_a_loaded_model_has_noise_and_checkpoints(backend, path, tmp_path):
    model = gpulog.load_model(IZHIKEVICH)
    cells, restored = (model(2000, DT, device=backend.device, noise=n) for n in (2, 0))
    cells.run(1, 0)
    assert cells["V"].var() == pytest.approx(2**2 * 0.1, rel=0.1)
    with logger(path) as log:
        cells.save(log, "saved")
    with gpulog.open(path) as recording:
        restored.restore(recording, "saved")
        other = load(tmp_path, IZHIKEVICH.read_text().replace("140", "141"))
        with pytest.raises(ValueError, match="saved with another header of Izhikevich"):
            other(2000, DT, device="cpu").restore(recording, "saved")
    for each in (cells, restored):
        each.run(20, 10)
    equal(cells["V"], restored["V"])


@pytest.mark.timeout(900)  # the receptor is slow to compile
def test_a_built_in_header_loads_and_gives_the_same_bits(backend):
    loaded = gpulog.load_model(ROOT / "kernels/models/olfactory_receptor.h")
    both = [m(40, DT, device=backend.device, noise=1) for m in (loaded, gpulog.OlfactoryReceptor)]
    for cells in both:
        cells.run(500, 100)
    equal(*(cells["V"] for cells in both))


def test_ranges_random_defaults_and_units_come_from_the_header(backend, tmp_path, path):
    model = load(tmp_path, LEAKY)
    (tmp_path / "my model.h").write_text("edited since")
    cells = model(500, DT, device=backend.device)
    tau, start = cells["tau"], cells["x"]
    assert 0.01 <= tau.min() < 0.0102 and 0.0198 < tau.max() < 0.02 and -1 <= start.min() < -0.98
    assert abs(np.corrcoef(tau, start)[0, 1]) < 0.15
    with logger(path) as log:
        cells.record(log, "a", "x")
        cells.run(100, 3)
    np.testing.assert_allclose(read_stock(path, "a/x")[-1], 3 + (start - 3) * np.exp(-0.01 / tau))
    equal(read(path, "a/tau"), tau)
    with pytest.raises(ValueError, match=r"it is 6\.0, .* must be from 0 to 5, in nA"):
        cells.run(1, np.r_[np.full(499, 5), 6])
    with pytest.raises(ValueError, match="tau must be finite and above 0"):
        model(1, DT, tau=0)


def test_a_derived_variable_follows_a_state_that_settle_fills_in(backend, tmp_path):
    header = """MODEL(Resting) { INPUT(""); PARAMETER(E, "", 3); STATE(V, "", NAN); DERIVED(y, "");
        INLINE void prepare() { y = 2 * V; }
        INLINE void settle() { V = if_nan(V, E); }
        INLINE real advance(real I) { V += I, y = 2 * V; return 0; } };"""
    cells = load(tmp_path, header)(1, DT, device=backend.device)
    assert cells["y"] == 6
    cells["E"] = 5
    cells.reset()
    assert cells["y"] == 10


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_a_header_as_editors_save_it(tmp_path, path, encoding):
    with logger(path) as log:
        load(tmp_path, LEAKY.replace("\n", "\r\n"), encoding)(1, DT, device="cpu").record(
            log, "a", "x"
        )
    with gpulog.open(path) as recording:
        assert (recording["a/x"].units, recording["a/model_source"][()]) == (
            "\N{MICRO SIGN}V",
            LEAKY,
        )


FUNCTIONS = {
    "exp(I)": np.exp,
    "log(abs(I))": lambda x: np.log(np.abs(x)),
    "sqrt(abs(I))": lambda x: np.sqrt(np.abs(x)),
    "power(abs(I), 1.7)": lambda x: np.abs(x) ** 1.7,
    "min(I, 2) + max(-I, 1) + clamp(I, -3, 4)": lambda x: (
        np.minimum(x, 2) + np.maximum(-x, 1) + x.clip(-3, 4)
    ),
    "(I < 1) + 2 * (I <= 1) + 4 * (I > 1) + 8 * (I >= 1)": lambda x: np.select(
        [x < 1, x > 1], [3, 12], 10
    ),
    "where(I > 0, 1 / I, 7)": lambda x: np.where(x > 0, 1 / x, 7),
    "(I == 1) + 2 * (I != 1)": lambda x: np.where(x == 1, 1, 2),
    "pow(-2, floor(I))": lambda x: (-2) ** np.floor(x),
    "pow(abs(I), -0.5)": lambda x: np.abs(x) ** -0.5,
    **{f"{f}(I)": getattr(np, f) for f in ("floor", "expm1", "sin", "cos", "sinh", "cosh", "tanh")},
}


@pytest.mark.parametrize(("dtype", "error"), [("float64", 1e-10), ("float32", 1e-5)])
def test_the_functions_match_numpy(backend, tmp_path, dtype, error):
    states = "".join(f'STATE(y{k}, "", 0);\n' for k in range(len(FUNCTIONS)))
    body = "".join(f"y{k} = {text};\n" for k, text in enumerate(FUNCTIONS))
    header = (
        f'MODEL(All) {{ INPUT(""); {states} INLINE real advance(real I) {{ {body} return 0; }} }};'
    )
    x = np.r_[np.linspace(-30, 30, 200), 1, 1e-20].astype(dtype)
    cells = load(tmp_path, header)(len(x), DT, device=backend.device, dtype=dtype)
    cells.run(1, x)
    for k, function in enumerate(FUNCTIONS.values()):
        np.testing.assert_allclose(cells[f"y{k}"], function(x.astype(float)), rtol=error)


@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_a_quotient_has_the_bits_of_a_division_unless_it_is_nearly_a_tie(backend, tmp_path, dtype):
    header = """MODEL(Divider) { INPUT(""); STATE(x, "", 0);
        INLINE real advance(real I) { x = quotient(x, I); return 0; } };"""
    random, shape = np.random.default_rng(0), (2, 200_000)
    a, b = (random.normal(size=shape) * 10.0 ** random.integers(-15, 15, shape)).astype(dtype)
    a[:3], b[:3] = [1, 0, 3], [np.nextafter(2, 0, dtype=dtype), 7, 3]  # the first nearly is
    cells = load(tmp_path, header)(len(a), DT, device=backend.device, dtype=dtype, x=a)
    cells.run(1, b)
    equal(cells["x"][1:], a[1:] / b[1:])
    np.testing.assert_array_max_ulp(cells["x"][0], a[0] / b[0], 1)


@pytest.mark.parametrize(
    ("right", "wrong", "message"),
    [
        ("/ tau)", "/ tua)", "line 8: .*tua"),
        ("return 0;", "return 0", "line 10: expected ';'.* line before"),
        ("return 0;", "if (x > 1) x = 0; return 0;", r"line 9: .*write where\("),
        ("return 0;", "", "line 10: .*return"),
        ("return 0;", "return (x > 0) && (I > 0);", r"line 9: .*a \* b for and"),
        ("return 0;", "return atan(x);", "line 9: .*lists the functions"),
        ("return 0;", "tau += 1; return 0;", "line 9: .*a parameter cannot change"),
        ("return 0;", "tau = 1; return 0;", "line 9: .*a parameter cannot change"),
        ("STATE(x", "SUBSTEP(0); STATE(x", "line 6: .*SUBSTEP must be above 0"),
        ("uniform(-1, 0)", "NAN", "line 3: the state x starts as NAN"),
        (
            "STATE(x",
            'DERIVED(y, ""); INLINE void prepare() { y = 2 * x; } STATE(x',
            "line 3: y depends on how a run is split into calls: compute a DERIVED",
        ),
        (
            "INLINE real advance(const real& I) {",
            "real y; INLINE void prepare() { y = 0; } INLINE real advance(real I) { I = y += I;",
            "line 3: x depends on how a run is split into calls: .* a STATE",
        ),
        (
            "return 0;\n    }",
            "const real fires = (I > 0) * (last <= 0); last = I; return fires; } real last = 0;",
            "line 3: the number of spikes depends on how a run is split",
        ),
        ("x = I +", "real x = I +", "line 8: this declares a second x"),
        ("return 0;", "double y = x; return y;", "line 9: .*has the type real"),
        ("return 0;", "return max(0.5, 0);", r"line 9: .*as in real\(0.5\)"),
        ("return 0;", "return x^3;", r"line 9: .*pow\(x, y\)"),
        ("return 0;", "return x**3;", r"line 9: .*pow\(x, y\)"),
        (", uniform(-1, 0)", "", r"line 6: .*\(name, unit, default\)"),
        ("uniform(-1, 0)", "tau", "line 6: .*give NAN and use settle"),
        ("real advance", "real step", "line 3: .*needs INLINE real advance"),
        ("above(0));", 'above(0)); NOISE(noise, "");', "line 7: .*Z too if it has NOISE"),
        ('"s", ', "", "line 5: "),
        ("STATE(x", 'STATE(tau, "", 0); STATE(x', "line 6: .*tau"),
        ("uniform(0.01, 0.02)", "-1", "line 5: tau must be finite and above 0, not -1"),
        ("STATE(x", 'PARAMETER(size, "", 1); STATE(x', "line 6: gpulog uses the name size"),
        ("STATE(x", "RECORD(X); STATE(x", "line 6: RECORD: .*did you mean 'x'"),
        ("INPUT", "// INPUT", "line 3: Leaky needs an INPUT"),
        ("#pragma once", '#include "mine.h"', "line 2: a model is one header"),
        ("#pragma once", "MODEL(First) {};", "line 3: a header holds one MODEL"),
        ("MODEL(Leaky)", "struct Leaky", "declares no model"),
    ],
)
def test_a_mistake_is_reported_with_its_line(tmp_path, right, wrong, message):
    with pytest.raises(ValueError, match=rf"my model\.h,? {message}"):
        load(tmp_path, LEAKY.replace(right, wrong))


def test_a_missing_compiler_is_named(tmp_path, monkeypatch):
    monkeypatch.setenv("CXX", "no-such-compiler")
    with pytest.raises(ValueError, match=r"needs a C\+\+ compiler, and no-such-compiler"):
        load(tmp_path, LEAKY)
