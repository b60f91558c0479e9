"""The processes of a job: starting the ranks, and watching their health."""
