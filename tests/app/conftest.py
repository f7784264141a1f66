from app_fixtures import reviewing, start, started, trained  # noqa: F401
