"""Layers are found by their structure, however they are spelt and wherever they stand."""

import numpy as np
import pytest
from low_precision import assert_close, normal, rounded_inputs, rounded_weights, scales_of

import lift

HEAD = "def f(W: [5][12]Float32, T: [12][5]Float32, F: [60]Float32, x: [12]Float32) ="
W, X = normal(0, 5, 12), normal(1, 12)
SPELLINGS = [
    "MVMul(W, x)",
    "W >> Map(VVMul(x)) >> Map(Sum)",
    "Generate(5, i => Fold(12, 0, (a, k) => x[k] * T[k][i] + a))",
    "Generate(5, i => Sum(Generate(12, k => F[12 * i + k] * x[k])))",
    "Zip(T, x) >> Map((row, v) => row >> Map(Mul(v))) >> Reduce(VVAdd, Generate(5, _ => 0))",
    "W >> Map(row => Zip(Split(4, row), Split(4, x)) >> Map(Dot) >> Sum)",
    "W >> Map(row => Zip(row, x) >> Reduce((a, (w, v)) => a + 0.5 * v * w, 0)) >> Map(Mul(2))",
    "W >> Map(row => Fold(14, 0, (a, k) => if k < 12 then a + row[Min(k, 11)] * x[k] else a))",
    "W >> Map(row => Sum(Generate(13, k => if k > 0 then row[k - 1] * x[k - 1] else 0)))",
    "if x[0] < 100 then MVMul(W, x) else Take(5, x)",
]


def int8(program, samples, **options):
    return lift.quantize(program, samples, target="c", **options)


@pytest.mark.parametrize("body", SPELLINGS)
def test_every_spelling_is_one_layer(body):
    q = int8(lift.parse(f"{HEAD} {body}").bind(W=W, T=W.T, F=W.ravel()), [X])
    (scale,) = scales_of(q)
    expected = rounded_weights(W, "int8") @ rounded_inputs(X, "int8", scale)
    assert_close(q.program.interpret(X), expected)


@pytest.mark.parametrize(
    "body", ["Dot(x, x)", "W >> Map(Sum) >> Map(Mul(x[0]))", "Sum(x >> Map(Mul(F[0])))"]
)
def test_other_sums_are_no_layers(body):
    with pytest.raises(lift.LiftError, match="no sum of weights times activations"):
        int8(lift.parse(f"{HEAD} {body}").bind(W=W, T=W.T, F=W.ravel()), [X])


def test_a_network_mapped_over_a_batch_has_the_users_names():
    program = lift.parse("""
        def net(A: [5][12]Float32, B: [5]Float32, xs: [3][12]Float32) =
          let scores = xs >> Map(x => Dot(B, MVMul(A, x) >> Map(Relu))) in scores""")
    B, xs = normal(2, 5), normal(3, 3, 12)
    q = int8(program.bind(A=W, B=B), [xs])
    first, second = scales_of(q)
    hidden = np.maximum(rounded_inputs(xs, "int8", first) @ rounded_weights(W, "int8").T, 0)
    expected = rounded_inputs(hidden, "int8", second) @ rounded_weights(B, "int8", False)
    assert_close(q.program(xs), expected)
    assert [(each.name, each.weights) for each in q.report.layers] == [
        ("scores", "A"),
        ("scores_sum2", "B"),
    ]


def test_products_in_a_recurrent_loop():
    program = lift.parse("""
        def rnn(W: [5][12]Float32, U: [5][5]Float32, batch: [2][6][12]Float32) =
          let step = (h, x) => VVTanh(VVAdd(MVMul(W, x), MVMul(U, h))) in
          batch >> Map(Scan(step, Generate(5, _ => 0)))""")
    U, batch = normal(2, 5, 5), normal(3, 2, 6, 12) / 4
    q = int8(program.bind(W=W, U=U), [batch])
    of_x, of_h = scales_of(q)

    def run(inputs, states):
        h, sums, outputs = np.zeros((2, 5)), [], []
        for x in batch.transpose(1, 0, 2):
            sums.append(states(h))
            outputs.append(h := np.tanh(inputs(x) + sums[-1]))
        return np.stack(outputs, 1), np.stack(sums)

    outputs, sums = run(
        lambda x: rounded_inputs(x, "int8", of_x) @ rounded_weights(W, "int8").T,
        lambda h: rounded_inputs(h, "int8", of_h) @ rounded_weights(U, "int8").T,
    )
    exact, exact_sums = run(lambda x: x @ W.T, lambda h: h @ U.T)
    assert of_h == pytest.approx(np.abs(exact[:, :-1]).max() / 127, rel=1e-4)
    assert_close(q.program(batch), outputs)
    error = np.linalg.norm(sums - exact_sums) / np.linalg.norm(exact_sums)
    assert q.report.layers[1].error == pytest.approx(error, rel=1e-3)


def test_batch_normalisation_goes_into_the_weights_first():
    program = lift.parse("""
        def f(W: [5][12]Float32, mean: [5]Float32, spread: [5]Float32, x: [12]Float32) =
          let sums = MVMul(W, x) in
          Zip(sums, mean, spread) >> Map((y, m, s) => Relu((y - m) / s))""")
    mean, spread = normal(2, 5), np.exp(normal(3, 5))
    q = int8(program.bind(W=W, mean=mean, spread=spread), [X], per_channel=False)
    folded = rounded_weights(W * (1 / spread)[:, None], "int8", per_channel=False)
    sums = folded @ rounded_inputs(X, "int8", *scales_of(q))
    assert_close(q.program.interpret(X), np.maximum(sums - mean / spread, 0))


def test_other_float_types_keep_theirs():
    program = lift.parse("def f(W: [5][12]Float64, x: [12]Float64) = MVMul(W, x)").bind(W=W)
    q = int8(program, [X])
    result = q.program.interpret(X)
    assert result.dtype == np.float64
    assert_close(result, rounded_weights(W, "int8") @ rounded_inputs(X, "int8", *scales_of(q)))


def test_an_input_that_gives_a_size_is_no_longer_one():
    source = "def f(W: [5][12]Float32, n: Int, x: [12]Float32) = MVMul(Take(n, W), x)"
    q = int8(lift.parse(source).bind(W=W), [(3, X)])
    assert q.program.inputs == ("x",)
    assert q.program.interpret(X).shape == (3,)


def test_padding_around_a_computed_activation_has_no_sign():
    source = """def f(w: [3]Float32, x: [12]Float32) = Generate(12, i => Sum(Generate(3, k =>
                  if 1 <= i + k && i + k < 13 then w[k] * Max(x[i + k - 1], -1) else 0)))"""
    w, x = np.float32([1, -1, -1]), np.sign(X)
    q = lift.quantize(lift.parse(source).bind(w=w), [x], "one-bit", target="c")
    assert_close(q.program.interpret(x), np.correlate(x, w, "same") * scales_of(q)[0])
