// One time step of a recurrent layer, as graph/primitive/recurrent.rs defines it. One of PLAIN, GRU
// and LSTM is defined.
//
// A warp computes one unit of one sequence. PROJECTED has the products of all inputs with their
// weights. A GRU whose reset gate scales the state takes two launches, and the first only RESETS.

KERNEL {
  const u32 lane = threadIdx.x % 32, index = (blockIdx.x * THREADS + threadIdx.x) / 32;
  const u32 sequence = index / HIDDEN, unit = index % HIDDEN;
  wait_for_inputs();
  release_next();
  if (sequence >= BATCH) return;

  i64 length = evaluate<Length>(a, sequence, 0)[0];
  if (length < 0 || length > STEPS) length = FAULTS.report(Fault::LENGTH, length, STEPS);
  const u32 step = REVERSE && TIME < length ? length - 1 - TIME : TIME;
  const u32 row = step * BATCH + sequence;
  f32 h = H_BEFORE[index];

  // The part of each gate that comes from the input, and the part that comes from the state.
  f32 input[GATES], state[GATES] = {};
  UNROLL for (int gate = 0; gate < GATES; gate++)
    input[gate] = PROJECTED[(row * GATES + gate) * HIDDEN + unit] + BIAS[gate * HIDDEN + unit];
  _Pragma("unroll 4") for (u32 k = lane; k < HIDDEN; k += 32) {
    UNROLL for (int gate = 0; gate < GATES; gate++) {
      const f32* before = H_BEFORE;
#if defined GRU
      if (gate == 2 && !LINEAR_BEFORE_RESET && !RESETS) before = RESET_STATE;
#endif
      state[gate] = fmaf(before[sequence * HIDDEN + k], WEIGHTS[(gate * HIDDEN + unit) * HIDDEN + k], state[gate]);
    }
  }
  UNROLL for (int gate = 0; gate < GATES; gate++) {
    UNROLL for (int distance = 16; distance; distance /= 2) state[gate] += __shfl_xor_sync(~0u, state[gate], distance);
    state[gate] += BIAS[(GATES + gate) * HIDDEN + unit];
  }
  if (lane > 0) return;
  auto clipped = [&](f32 sum) { return Clamp(sum, -CLIP, CLIP); };
  auto both = [&](int gate) { return input[gate] + state[gate]; };

#if defined PLAIN
  const f32 next = ACTIVATION_0(clipped(both(0)));
#elif defined GRU
  const f32 update = ACTIVATION_0(clipped(both(0))), reset = ACTIVATION_0(clipped(both(1)));
  if (RESETS) {
    RESET_STATE[index] = reset * h;
    return;
  }
  const f32 candidate = ACTIVATION_1(clipped(input[2] + (LINEAR_BEFORE_RESET ? reset : 1) * state[2]));
  const f32 next = (1 - update) * candidate + update * h;
#else
  auto gate = [&](int which, f32 c) { return ACTIVATION_0(clipped(both(which) + PEEPHOLES[which * HIDDEN + unit] * c)); };
  const f32 c = C_BEFORE[index], admitted = gate(0, c), kept = COUPLED ? 1 - admitted : gate(2, c);
  const f32 next_c = kept * c + admitted * ACTIVATION_1(clipped(both(3)));
  const f32 next = gate(1, next_c) * ACTIVATION_2(next_c);
  C_AFTER[index] = TIME < length ? next_c : c;
#endif
  H_AFTER[index] = TIME < length ? next : h;
  EVERY_H[row * HIDDEN + unit] = TIME < length ? next : 0;
}
