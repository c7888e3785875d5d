"""The token ids that every vocabulary of ours reserves."""

BOS, PAD, EOS, UNK = range(4)  # as in fairseq, which never uses BOS either
