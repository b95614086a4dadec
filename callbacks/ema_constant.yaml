# The paper's EMA. It needs tens of thousands of steps to forget the initial weights.
ema: {decay: 0.9999, warmup: false}
