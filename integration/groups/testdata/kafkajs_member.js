// A KafkaJS consumer. See member_test.go for what it must do.
const fs = require('fs')
const { Kafka, logLevel } = require('kafkajs')

async function main([bootstrap, groupId, topic, clientId]) {
  const kafka = new Kafka({
    clientId,
    brokers: bootstrap.split(','),
    logLevel: logLevel.WARN,
    logCreator: () => ({ log }) => console.error(JSON.stringify(log)),
  })
  const consumer = kafka.consumer({ groupId, sessionTimeout: 4000, heartbeatInterval: 200, maxWaitTimeInMs: 200 })
  process.on('SIGTERM', () => consumer.disconnect().then(() => process.exit(0)))
  await consumer.connect()
  await consumer.subscribe({ topics: [topic], fromBeginning: false })
  await consumer.run({
    eachMessage: async ({ partition, message }) => fs.writeSync(1, `${partition} ${message.offset}\n`),
  })
}

main(process.argv.slice(2)).catch((error) => {
  console.error(error)
  process.exit(1)
})
