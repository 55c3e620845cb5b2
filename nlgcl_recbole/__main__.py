from nlgcl_recbole.cli import main

main()
