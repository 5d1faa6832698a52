"""The dual and primal solvers of LinearSVM."""
