# for small boards of codes or planes
trunk: board
hidden: 128
normalize: true
