from app_fixtures import reviewing, start, trained  # noqa: F401
