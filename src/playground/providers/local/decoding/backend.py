"""Moved."""

from playground.providers.local.interface import Abandoned as Abandoned
from playground.providers.local.interface import Backend as Backend
from playground.providers.local.interface import Embedder as Embedder
from playground.providers.local.interface import Loader as Loader
from playground.providers.local.interface import LoadsEmbedders as LoadsEmbedders
from playground.providers.local.interface import PreparesDecoding as PreparesDecoding
from playground.providers.local.interface import Prompt as Prompt
from playground.providers.local.interface import SequenceState as SequenceState
from playground.providers.local.interface import TokenPiece as TokenPiece
from playground.providers.local.interface import local_capabilities as local_capabilities
from playground.providers.local.interface import never as never
from playground.providers.local.interface import sampler_support as sampler_support
from playground.providers.local.interface import spell as spell
from playground.providers.local.interface import split_exactly as split_exactly
from playground.providers.local.interface import split_gap as split_gap
from playground.providers.local.interface import step_in_turn as step_in_turn
