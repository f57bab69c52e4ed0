"""Training in plain torch. `loop.train` runs any `course.Course`, in one process or a process group."""
