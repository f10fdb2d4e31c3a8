from agenttrace.cli import main

main(prog_name="agenttrace")
