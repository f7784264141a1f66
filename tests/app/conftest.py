from app_fixtures import quick_explanations, reviewing, start, trained  # noqa: F401
