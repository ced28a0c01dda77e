# `make manifests` writes this file from gpuledger/controller/usage.py. Do not edit it.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: gpuusages.gpuledger.io
spec:
  group: gpuledger.io
  scope: Namespaced
  names:
    kind: GPUUsage
    plural: gpuusages
    singular: gpuusage
  versions:
  - name: v1alpha1
    served: true
    storage: true
    additionalPrinterColumns:
    - name: Job
      type: string
      jsonPath: .spec.job.name
    - name: Kind
      type: string
      jsonPath: .spec.job.kind
      priority: 1
    - name: User
      type: string
      jsonPath: .status.user
    - name: Queue
      type: string
      jsonPath: .status.queue
      priority: 1
    - name: Phase
      type: string
      jsonPath: .status.phase
    - name: Held
      type: number
      jsonPath: .status.held
    - name: Busy
      type: number
      jsonPath: .status.busy
    - name: GPU-Hours
      type: number
      jsonPath: .status.heldHours
    - name: Busy-Hours
      type: number
      jsonPath: .status.busyHours
      priority: 1
    - name: Unknown-Hours
      type: number
      jsonPath: .status.unknownHours
      priority: 1
    - name: Idle
      type: date
      jsonPath: .status.idleSince
    - name: Findings
      type: string
      jsonPath: .status.findingRules
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    schema:
      openAPIV3Schema:
        type: object
        description: What one job has held and used of the GPUs.
        required:
        - spec
        properties:
          spec:
            type: object
            required:
            - job
            properties:
              job:
                type: object
                required:
                - kind
                - name
                properties:
                  kind:
                    type: string
                    description: As in the pods' `gpuledger.io/job-kind` annotation.
                  name:
                    type: string
                  uid:
                    type: string
                    description: Left out where the job is not one object, or where that object cannot be seen.
          status:
            type: object
            description: A figure that is not known is left out.
            properties:
              phase:
                type: string
                enum:
                - Pending
                - Running
                - Suspended
                - Scheduled
                - Succeeded
                - Failed
                - Ended
                description: Suspended is also queued by Kueue, or scaled to zero. Scheduled is between runs. Ended is deleted.
              user:
                type: string
              team:
                type: string
              queue:
                type: string
              startedAt:
                type: string
                format: date-time
                description: When its first pod started.
              finishedAt:
                type: string
                format: date-time
              observedAt:
                type: string
                format: date-time
                description: The time of these figures.
              held:
                type: number
                description: What it holds now, in whole cards.
              busy:
                type: number
                description: What it kept busy in the last minute, in whole cards.
              memoryBytes:
                type: integer
                description: The GPU memory that it uses now.
              lacksAPart:
                type: boolean
                description: True where held, busy and memoryBytes leave out a pod or a card.
              idleSince:
                type: string
                format: date-time
                description: Since when all of its cards have been idle.
              idleSeconds:
                type: integer
                description: The part of that time which was observed.
              heldHours:
                type: number
                description: GPU-hours so far.
              busyHours:
                type: number
              idleHours:
                type: number
              unknownHours:
                type: number
                description: The held hours whose use is not known.
              reservedHours:
                type: number
                description: The held hours of gang placeholders, which are neither busy nor idle.
              lacksHours:
                type: boolean
                description: True where a pod held cards for a time or a share that is not known, so that the hours are too
                  few.
              estimated:
                type: boolean
                description: True where a part of the hours is an estimate.
              peakHeld:
                type: number
                description: The most that it held at one time, in whole cards.
              peakCardShare:
                type: number
                description: The most that it held of any one card.
              peakMemoryBytes:
                type: integer
                description: The most that it was seen to use on any one card. It is looked at once in each round.
              cardMemoryBytes:
                type: integer
                description: The size of that card.
              findings:
                type: array
                items:
                  type: object
                  required: &id001
                  - id
                  - rule
                  - severity
                  - evidence
                  - fix
                  - since
                  properties:
                    id:
                      type: string
                      description: The same as in `gpuledger audit`.
                    rule:
                      type: string
                    severity:
                      type: string
                    evidence:
                      type: string
                    fix:
                      type: string
                    since:
                      type: string
                      format: date-time
                    count:
                      type: integer
                      description: Where the job has many findings of the rule, how many this stands for. Its other fields
                        are of one of them.
                    node:
                      type: string
                    gpuUuid:
                      type: string
                    pod:
                      type: string
                    podUid:
                      type: string
                      description: Left out for a pod that has ended, or that asks for no GPU.
                    container:
                      type: string
                    user:
                      type: string
                    team:
                      type: string
                    idleSeconds:
                      type: integer
                    source:
                      type: string
                    toldAs:
                      type: string
                      description: Its severity when its owner was told. Left out until then.
                    absentSince:
                      type: string
                      format: date-time
                      description: Since when it has been looked for and not found. It clears if that lasts.
                    despite:
                      type: array
                      items:
                        type: string
                      description: The problems of its node that have never hidden it, and so do not keep it from clearing.
              findingRules:
                type: string
                description: The rules of `findings` in one line, for kubectl's table.
              cleared:
                type: array
                items:
                  type: object
                  required:
                  - rule
                  - at
                  - times
                  properties:
                    rule:
                      type: string
                    at:
                      type: string
                      format: date-time
                    times:
                      type: integer
                description: The rules whose findings cleared lately. If one comes back, its owner is told only once it has
                  lasted.
              notices:
                type: array
                description: Those that a destination has not taken yet.
                items:
                  type: object
                  required:
                  - id
                  - kind
                  - at
                  - text
                  properties:
                    id:
                      type: string
                    kind:
                      type: string
                      enum:
                      - opened
                      - cleared
                      - reclaim-dry-run
                      - reclaim-warning
                      - reclaim-cancelled
                      - reclaim-skipped
                      - reclaimed
                    at:
                      type: string
                      format: date-time
                    text:
                      type: string
                    finding:
                      type: object
                      required: *id001
                      properties:
                        id:
                          type: string
                          description: The same as in `gpuledger audit`.
                        rule:
                          type: string
                        severity:
                          type: string
                        evidence:
                          type: string
                        fix:
                          type: string
                        since:
                          type: string
                          format: date-time
                        count:
                          type: integer
                          description: Where the job has many findings of the rule, how many this stands for. Its other fields
                            are of one of them.
                        node:
                          type: string
                        gpuUuid:
                          type: string
                        pod:
                          type: string
                        podUid:
                          type: string
                          description: Left out for a pod that has ended, or that asks for no GPU.
                        container:
                          type: string
                        user:
                          type: string
                        team:
                          type: string
                        idleSeconds:
                          type: integer
                        source:
                          type: string
                        toldAs:
                          type: string
                          description: Its severity when its owner was told. Left out until then.
                        absentSince:
                          type: string
                          format: date-time
                          description: Since when it has been looked for and not found. It clears if that lasts.
                        despite:
                          type: array
                          items:
                            type: string
                          description: The problems of its node that have never hidden it, and so do not keep it from clearing.
                    clearedBy:
                      type: string
                      enum:
                      - not-found
                      - exempted
                      - job-ended
                      - pod-ended
                      - node-left
                      - rule-off
                    undo:
                      type: string
                      description: The command that undoes what was done to the job.
                    eventReason:
                      type: string
                      description: That of its Event on the job. Left out where it has none.
                    isWarning:
                      type: boolean
                    takenBy:
                      type: array
                      description: The destinations that are done with it, each by a mark that says nothing of its address.
                      items:
                        type: string
              undelivered:
                type: array
                items:
                  type: string
                description: The ids of the last notices that a destination refused for good, or that there was no room for.
              reclaim:
                type: object
                properties:
                  stage:
                    type: string
                    enum:
                    - Watched
                    - Warned
                    - Stopping
                    - Stopped
                    - Resumed
                    - LeftAlone
                    description: A Resumed job is Watched again once it has worked. LeftAlone is for good.
                  veto:
                    type: string
                    description: Why its present time does not count as idle.
                  clock:
                    type: object
                    required:
                    - since
                    - seconds
                    - series
                    - busyHours
                    properties:
                      since:
                        type: string
                        format: date-time
                      seconds:
                        type: number
                        description: The idle time that had been counted at `since`.
                      series:
                        type: object
                        description: The idle time of each container on each card, then.
                        additionalProperties:
                          type: number
                      busyHours:
                        type: number
                      doubted:
                        type: number
                        description: Seconds after `since` in which the figures could not be relied on.
                      doubtedSince:
                        type: string
                        format: date-time
                  startsAtZero:
                    type: boolean
                    description: True where the idle time that a reader has counted so far may not be credited.
                  warning:
                    type: object
                    required:
                    - at
                    - stopAt
                    properties:
                      at:
                        type: string
                        format: date-time
                      stopAt:
                        type: string
                        format: date-time
                        description: The job is not stopped before this.
                      deliveredAt:
                        type: string
                        format: date-time
                      isLost:
                        type: boolean
                        description: True where a destination has refused it for good.
                  stop:
                    type: object
                    required:
                    - kind
                    - name
                    - uid
                    - generation
                    - at
                    - reason
                    - undo
                    properties:
                      kind:
                        type: string
                      name:
                        type: string
                      uid:
                        type: string
                      generation:
                        type: integer
                        description: Before the stop.
                      at:
                        type: string
                        format: date-time
                      reason:
                        type: string
                      undo:
                        type: string
                        description: The command that undoes the stop.
                  actedAt:
                    type: string
                    format: date-time
                    description: When the job was last stopped.
                  said:
                    type: array
                    description: The ids of what is said only once.
                    items:
                      type: string
                  halt:
                    type: object
                    required:
                    - at
                    - busyHours
                    properties:
                      at:
                        type: string
                        format: date-time
                      busyHours:
                        type: number
                      isOver:
                        type: boolean
                    description: It is among the jobs that turned idle at once, which halted reclaiming.
              checkpoint:
                type: string
                description: How far each counter has been counted. Only the controller reads it.
