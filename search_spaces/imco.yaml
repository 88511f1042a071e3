# ImCo's three loss weights and its gate.
loss.ot: {low: 0.01, high: 1, log: true}
loss.kl: {low: 0.03, high: 3, log: true}
loss.itc: {low: 0.01, high: 1, log: true}
gate.gamma: {low: 0.1, high: 100, log: true}
gate.epsilon: {low: -0.1, high: 0.1}
