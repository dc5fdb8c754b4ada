"""Task execution in worker processes, locally or on Ray. It does not depend on studies."""
