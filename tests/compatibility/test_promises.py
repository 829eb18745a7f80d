from tests.compatibility import script


def test_a_program_that_uses_the_functions_keeps_working(tmp_path):
    script.use_the_functions(tmp_path)


def test_a_program_that_uses_a_models_members_keeps_working(tmp_path):
    script.use_a_model(tmp_path)


def test_a_program_that_uses_the_keywords_of_diff_keeps_working(tmp_path):
    script.use_the_keywords_of_diff(tmp_path)


def test_a_program_that_uses_the_commands_keeps_working(tmp_path):
    script.use_the_commands(tmp_path)


def test_files_of_an_earlier_release_open_whole():
    script.open_the_old_files()
