# Text only: two dropout passes, tied by symmetric KL.
loss: {second_pass: dropout, kl: 1.5}
