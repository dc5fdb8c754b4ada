"""One time step of each cell for `LANES` units of one text, forward and backward.

`h` is the hidden state and `c` the LSTM's cell state. The forward step writes the activations that
the backward step reads to `reserve`, an entry of the reserve space (cuDNN's term):

    simple_rnn  none: the backward step reads the output
    lstm        input gate i, forget gate f, candidate g, output gate o, previous c
    gru         update gate z, reset gate r, candidate g, the recurrent term of g

`x` and `u` point at the units' first gate in the input product and in the recurrent product, and
`dx` and `du` at their gradients. Gates are `units` floats apart, in Keras's order, so a vector may
overlap the next gate: only its first `lane_count` lanes are used, and the others are zero.
"""

from sentiment_search.engines.cpu.compiler import inlined
from sentiment_search.engines.cpu.simd import (
    LANES,
    Pointer,
    Vector,
    flush_to_zero,
    load,
    mask_lanes,
    sigmoid,
    store,
    tanh,
)

SIMPLE_RNN, LSTM, GRU = range(3)
CELLS = {"simple_rnn": SIMPLE_RNN, "lstm": LSTM, "gru": GRU}
RESERVE_VECTOR_COUNTS = {SIMPLE_RNN: 0, LSTM: 5, GRU: 4}  # per entry of the reserve space


@inlined
def _load_preactivation(x: Pointer, u: Pointer, offset: int, lane_count: int) -> Vector:
    return mask_lanes(load(x, offset) + load(u, offset), lane_count)


@inlined
def simple_rnn_forward(x: Pointer, u: Pointer, lane_count: int) -> Vector:
    """Return the new hidden state."""
    return tanh(_load_preactivation(x, u, 0, lane_count))


@inlined
def simple_rnn_backward(dh: Vector, h: Vector, dx: Pointer) -> None:
    """Write the gradient `dx`, which equals `du` for this cell."""
    store(dx, 0, dh * (1.0 - h * h))


@inlined
def lstm_update_cell(
    x: Pointer, u: Pointer, c: Pointer, reserve: Pointer, units: int, lane_count: int
) -> Vector:
    """Update `c` and return the output gate. The new hidden state is `o * tanh(c)`."""
    i = sigmoid(_load_preactivation(x, u, 0, lane_count))
    f = sigmoid(_load_preactivation(x, u, units, lane_count))
    g = tanh(_load_preactivation(x, u, 2 * units, lane_count))
    o = sigmoid(_load_preactivation(x, u, 3 * units, lane_count))
    previous_c = load(c, 0)
    store(c, 0, f * previous_c + i * g)
    store(reserve, 0, i)
    store(reserve, LANES, f)
    store(reserve, 2 * LANES, g)
    store(reserve, 3 * LANES, o)
    store(reserve, 4 * LANES, previous_c)
    return o


@inlined
def lstm_backward(dh: Vector, dc: Pointer, reserve: Pointer, dx: Pointer, units: int) -> None:
    """Write the gradient `dx`, which equals `du`, and update `dc` to the previous step's value."""
    i, f = load(reserve, 0), load(reserve, LANES)
    g, o = load(reserve, 2 * LANES), load(reserve, 3 * LANES)
    previous_c = load(reserve, 4 * LANES)
    tanh_c = tanh(f * previous_c + i * g)
    d_new_c = load(dc, 0) + dh * o * (1.0 - tanh_c * tanh_c)
    store(dc, 0, flush_to_zero(d_new_c * f))
    store(dx, 0, d_new_c * (g * i * (1.0 - i)))
    store(dx, units, d_new_c * (previous_c * f * (1.0 - f)))
    store(dx, 2 * units, d_new_c * (i * (1.0 - g * g)))
    store(dx, 3 * units, tanh_c * (dh * o * (1.0 - o)))


@inlined
def gru_compute_gates(
    x: Pointer, u: Pointer, c: Pointer, reserve: Pointer, units: int, lane_count: int
) -> Vector:
    """Write the candidate's preactivation to `c`, and return the update gate.

    The reset gate is applied after the recurrent product, as in cuDNN.
    """
    z = sigmoid(_load_preactivation(x, u, 0, lane_count))
    r = sigmoid(_load_preactivation(x, u, units, lane_count))
    recurrent_term = mask_lanes(load(u, 2 * units), lane_count)
    store(c, 0, mask_lanes(load(x, 2 * units), lane_count) + r * recurrent_term)
    store(reserve, 0, z)
    store(reserve, LANES, r)
    store(reserve, 3 * LANES, recurrent_term)
    return z


@inlined
def gru_update_state(z: Vector, c: Pointer, h: Vector, reserve: Pointer) -> Vector:
    """Return the new hidden state, given the results of `gru_compute_gates`."""
    g = tanh(load(c, 0))
    store(reserve, 2 * LANES, g)
    return g + z * (h - g)


@inlined
def gru_backward(
    dh: Vector, previous_h: Vector, reserve: Pointer, dx: Pointer, du: Pointer, units: int
) -> Vector:
    """Write `dx` and `du`. Return the part of `previous_h`'s gradient that bypasses the gates."""
    z, r = load(reserve, 0), load(reserve, LANES)
    g, recurrent_term = load(reserve, 2 * LANES), load(reserve, 3 * LANES)
    dg = dh * (1.0 - z) * (1.0 - g * g)
    dz = dh * (1.0 - z) * (previous_h - g) * z
    dr = dg * r * recurrent_term * (1.0 - r)
    store(dx, 0, dz)
    store(dx, units, dr)
    store(dx, 2 * units, dg)
    store(du, 0, dz)
    store(du, units, dr)
    store(du, 2 * units, dg * r)
    return dh * z
