# for numbers
trunk: mlp
hidden: 128
normalize: true
