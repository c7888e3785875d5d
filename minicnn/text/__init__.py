"""From text files to batches of ids. Nothing here knows about a model."""

from .batching import Batch, Sentences, by_length
from .corpus import File, clean, read_blocks, read_lines
from .pairs import Columns, Corpus, Pair, read_alike, read_pairs
from .tokenizers import EOS, PAD, TOKENIZERS, UNK, Chars, FairseqWords, Subwords, Tokenizer, Words
