"""Each cell's forward and backward time step, for one unit of one text.

Forward: `x` and `u` [gates] hold the input and recurrent projections, and `x` is overwritten with
the gate activations. `state` holds the hidden state `H`, an LSTM's cell state `C`, and a `RESERVE`
value that is saved for the backward pass.

Backward: `x` holds the gate activations, and `x` and `u` are overwritten with the gradients of the
two projections. `dh` is the gradient of the new hidden state. `d_carry` is the gradient that
bypasses the recurrent weights; the backward function of time step t + 1 returns it.
"""

from typing import Any

from sentiment_search.engines.cuda.intrinsics import ONE, TWO, ZERO, Array, divide, exp, inlined

H, C, RESERVE, STATE_SIZE = range(4)
Float = Any


@inlined
def _sigmoid(x: Float) -> Float:
    return divide(ONE, ONE + exp(-x))


@inlined
def _tanh(x: Float) -> Float:
    """Return tanh(`x`). With fast math, the built-in tanh is accurate to only 11 bits."""
    return TWO * _sigmoid(TWO * x) - ONE


@inlined
def _simple_rnn_forward(x: Array, u: Array, state: Array) -> None:
    x[0] = _tanh(x[0] + u[0])
    state[H] = x[0]


@inlined
def _simple_rnn_backward(x: Array, u: Array, state: Array, dh: Float, d_carry: Float) -> Float:
    x[0] = u[0] = dh * (ONE - x[0] * x[0])
    return ZERO


@inlined
def _lstm_forward(x: Array, u: Array, state: Array) -> None:
    x[0], x[1] = _sigmoid(x[0] + u[0]), _sigmoid(x[1] + u[1])
    x[2], x[3] = _tanh(x[2] + u[2]), _sigmoid(x[3] + u[3])
    state[RESERVE] = state[C]
    state[C] = x[1] * state[C] + x[0] * x[2]
    state[H] = x[3] * _tanh(state[C])


@inlined
def _lstm_backward(x: Array, u: Array, state: Array, dh: Float, d_carry: Float) -> Float:
    i, f, g, o, previous_c = x[0], x[1], x[2], x[3], state[RESERVE]
    tanh_c = _tanh(f * previous_c + i * g)
    dc = d_carry + dh * o * (ONE - tanh_c * tanh_c)
    x[0] = u[0] = dc * g * i * (ONE - i)
    x[1] = u[1] = dc * previous_c * f * (ONE - f)
    x[2] = u[2] = dc * i * (ONE - g * g)
    x[3] = u[3] = dh * tanh_c * o * (ONE - o)
    return dc * f


@inlined
def _gru_forward(x: Array, u: Array, state: Array) -> None:
    x[0], x[1] = _sigmoid(x[0] + u[0]), _sigmoid(x[1] + u[1])
    x[2] = _tanh(x[2] + x[1] * u[2])
    state[RESERVE] = u[2]
    state[H] = x[2] + x[0] * (state[H] - x[2])


@inlined
def _gru_backward(x: Array, u: Array, state: Array, dh: Float, d_carry: Float) -> Float:
    z, r, g, dh_total = x[0], x[1], x[2], dh + d_carry
    x[2] = dh_total * (ONE - z) * (ONE - g * g)
    u[2] = x[2] * r
    x[0] = u[0] = dh_total * (state[H] - g) * z * (ONE - z)
    x[1] = u[1] = x[2] * state[RESERVE] * r * (ONE - r)
    return dh_total * z


CELL_FUNCTIONS = {
    "simple_rnn": (_simple_rnn_forward, _simple_rnn_backward),
    "lstm": (_lstm_forward, _lstm_backward),
    "gru": (_gru_forward, _gru_backward),
}
