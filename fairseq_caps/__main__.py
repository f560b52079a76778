from fairseq_caps.cli import main

main()
