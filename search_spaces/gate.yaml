# ImCo's γ and ε. Nothing is extracted again. Two cosines differ by hundredths, so a γ under 1 is a fixed gate.
gate.gamma: {low: 1, high: 1000, log: true}
gate.epsilon: {low: -0.1, high: 0.2}
