"""The requests screen, which lists the calls that programs have made to a server of ours."""
