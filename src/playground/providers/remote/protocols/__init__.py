"""One module per wire protocol. Each builds a request's body and reads its stream."""
