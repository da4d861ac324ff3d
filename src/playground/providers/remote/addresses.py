"""Moved."""

from playground.providers.remote.endpoint import Address as Address
from playground.providers.remote.endpoint import built_in_address as built_in_address
from playground.providers.remote.endpoint import first_listening as first_listening
