# ImCo's γ and ε. Nothing is extracted again.
gate.gamma: {low: 0.1, high: 100, log: true}
gate.epsilon: {low: -0.1, high: 0.1}
