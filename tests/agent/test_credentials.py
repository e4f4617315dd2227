import pytest

from needle.agent.credentials import is_credential_name

SECRET = """api_key apiKey APIKey apikey X_API_KEY_PROD X-Api-Key --api-key Password PGPASSWORD db_passwd Pwd
auth_token token GITHUB_TOKEN accessToken token2 client_secret AWS_SECRET_ACCESS_KEY private_key BRAVE_KEY
x-functions-key Authorization Cookie credentials auth basic_auth DB_PASS GITHUB_PAT connection_string"""
ORDINARY = """max_tokens tokens key keys keyword sort_key issue_key SORT_KEY author tokenizer page_token
nextPageToken eos_token token_count token_type KEY_FILE password_file secret_name api_key_env use_auth
include_secrets passenger passport path pattern monkey secretary compass auth_method PATH TZ"""


@pytest.mark.parametrize("name", SECRET.split())
def test_names_of_credentials(name):
    assert is_credential_name(name)


@pytest.mark.parametrize("name", [*ORDINARY.split(), ""])
def test_ordinary_names(name):
    assert not is_credential_name(name)
