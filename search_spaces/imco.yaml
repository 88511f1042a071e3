# ImCo's three loss weights and its gate.
loss.ot: {low: 0.003, high: 1, log: true}
loss.kl: {low: 0.003, high: 3, log: true}
loss.itc: {low: 0.001, high: 1, log: true}
gate.gamma: {low: 1, high: 1000, log: true}
gate.epsilon: {low: -0.1, high: 0.2}
