from nlgcl_recbole.cli import program

program()
