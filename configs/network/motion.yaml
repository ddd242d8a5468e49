# the sparse trunk of quick, for small frames
trunk: motion
hidden: 256
layers: 2
layer_norm: true
dueling: true
streams: shared
shared_bias: false
