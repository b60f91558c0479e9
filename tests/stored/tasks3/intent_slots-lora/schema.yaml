intents: {watches: {required: [who]}}
slots: {who: [the miller, a heron]}
