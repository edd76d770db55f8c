from pytest_cefeval.cli import main

main()
