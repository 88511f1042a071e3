# ImCo's λ_OT, λ_KL and λ_ITC.
loss.ot: {low: 0.003, high: 1, log: true}
loss.kl: {low: 0.003, high: 3, log: true}
loss.itc: {low: 0.001, high: 1, log: true}
