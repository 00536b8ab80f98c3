c = get_config()  # noqa: F821
c.CourseDirectory.course_id = "federated-learning"
c.Execute.timeout = 60  # Seconds a cell.
c.Execute.timeout = 90  # The machine is slow.
