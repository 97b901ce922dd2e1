.PHONY: tools
tools:
	@integration/tools/install-kafka.sh kafka-3.9
	@integration/tools/install-kafka.sh kafka-4
